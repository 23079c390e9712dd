//! Parsers' compiled code. A confined worker compiles each component once, into a cache that no
//! worker can reach. The supervisor looks at neither the component nor the code.

use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use cofferdam_files::{digest, write_whole};
use cofferdam_ipc::{Blob, Fd, Never, channel};
use cofferdam_plan::HostFiles;
use cofferdam_policy::{Limits, Policy};
use cofferdam_protocol::confinement::WorkerEndpoints;
use cofferdam_protocol::document::{ANY_FORMAT, BuiltIn, FALLBACK_FORMAT};
use cofferdam_protocol::job::Job;
use cofferdam_protocol::notice::Note;
use cofferdam_protocol::setup::{SetupError, Step, failure};
use cofferdam_protocol::zygote::Compiled;
use cofferdam_state::HostEnv;
use nix::sys::memfd::{MFdFlags, memfd_create};
use tokio::sync::Mutex;

use super::fork::{Forker, WorkerProcess};
use crate::plans::Planned;

const MAX_BYTES: u64 = 64 << 20;
const MAX_TIME: std::time::Duration = std::time::Duration::from_secs(600);

struct Component {
    formats: Vec<String>,
    bytes: std::borrow::Cow<'static, [u8]>,
    digest: String,
    code: Mutex<Option<File>>,
}

pub struct Parsers {
    components: Vec<Component>,
    cache: PathBuf,
}

impl Parsers {
    /// The policy's own parsers, which come first, and the built-in ones.
    pub fn new(
        built_in: &'static [BuiltIn],
        policy: &Policy,
        host_env: &HostEnv,
        files: &HostFiles,
    ) -> Result<Self, SetupError> {
        let mut all = Vec::new();
        for (format, path) in &policy.parsers {
            let bytes = files
                .read(&host_env.anchor(path), MAX_BYTES)
                .step(format_args!("read the parser {}", path.value))?;
            all.push(Component {
                formats: vec![format.clone()],
                digest: digest(&bytes),
                bytes: bytes.into(),
                code: Mutex::default(),
            });
        }
        all.extend(built_in.iter().map(|parser| Component {
            formats: parser.formats.iter().map(ToString::to_string).collect(),
            bytes: parser.component.into(),
            digest: parser.digest.into(),
            code: Mutex::default(),
        }));
        Ok(Self {
            components: all,
            cache: host_env.cache.join("parsers"),
        })
    }

    pub async fn start(
        &self,
        forker: &Forker,
        empty: Planned,
        format: &str,
    ) -> Result<(WorkerProcess, WorkerEndpoints), SetupError> {
        let step = format!("read the format {format:?}");
        let reading = |format| {
            self.components
                .iter()
                .find(|component| component.formats.iter().any(|name| name == format))
        };
        let component = [ANY_FORMAT, format, FALLBACK_FORMAT]
            .into_iter()
            .find_map(reading);
        let component = component.ok_or_else(|| failure(&step, "there is no parser for it"))?;
        let cached = self.cache.join(format!("{}.code", component.digest));
        let start = async |code: &File| {
            let code = Fd(code.try_clone().step(&step)?.into());
            forker
                .fork(empty.clone(), Job::Parser { code }, Limits::default())
                .await
        };

        let mut code = component.code.lock().await;
        if let Some(known) = code.as_ref().map(File::try_clone) {
            drop(code);
            return start(&known.step(&step)?).await;
        }
        // The host refuses code from another version or processor, and then it is made afresh.
        if let Ok(stored) = File::open(&cached)
            && let Ok(started) = start(&stored).await
        {
            *code = Some(stored);
            return Ok(started);
        }
        if component.bytes.len() > 1 << 20 {
            forker.reporter.note(Note::Compiling {
                format: component.formats[0].clone(),
            });
        }
        let compiled = Self::compile(forker, empty.clone(), &component.bytes).await?;
        start(code.insert(store(compiled, &cached).step(&step)?)).await
    }

    async fn compile(
        forker: &Forker,
        empty: Planned,
        component: &[u8],
    ) -> Result<File, SetupError> {
        const STEP: &str = "compile the parser";
        let code = File::from(memfd_create(c"code", MFdFlags::MFD_CLOEXEC).step(STEP)?);
        let job = Job::Compiler {
            component: Blob::new(component).step(STEP)?,
            code: Fd(code.try_clone().step(STEP)?.into()),
        };
        let (answer, reply_to) = channel::<Never, Compiled>().step(STEP)?;
        let (compiler, _) = forker.fork(empty, job, Limits::default()).await?;
        compiler.begin(Fd(reply_to.into()));
        let answer = answer.into_async().step(STEP)?;
        let Compiled(result) = tokio::time::timeout(MAX_TIME, answer.receive())
            .await
            .step(STEP)?
            .step(STEP)?;
        result.map(|()| code).map_err(|why| failure(STEP, why))
    }
}

/// Returns the code as a file that hosts can only read. With no cache, it lasts for this run.
fn store(code: File, path: &Path) -> io::Result<File> {
    let copy = |file: &mut File| (&code).rewind().and_then(|()| io::copy(&mut &code, file));
    let saved = write_whole(path, |file| copy(file).and_then(|_| file.sync_data()));
    let saved = saved.and_then(|()| File::open(path));
    saved.or_else(|_| {
        File::open(PathBuf::from(format!(
            "/proc/self/fd/{}",
            std::os::fd::AsRawFd::as_raw_fd(&code)
        )))
    })
}
