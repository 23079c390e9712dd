//! Building a role's file tree, in the zygote.

mod attach;
mod layers;
mod live;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use cofferdam_files::tree::is_directory;
use cofferdam_policy::{Access, OsPath};
use cofferdam_protocol::confinement::{Content, Entry, Overlay, View};
use cofferdam_protocol::setup::{SetupError, Step};
use cofferdam_sys::descriptor::{handle, handle_beneath};
use cofferdam_sys::mount::{self, Forbid};
use nix::fcntl::{OFlag, openat};
use nix::mount::MsFlags;
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::stat::{Mode, SFlag, fchmod, mkdirat, mknodat};
use nix::unistd::symlinkat;

pub use self::live::LiveView;
use crate::namespaces::{self, Proc};

/// Holds masks, stand-ins and pins. It is mounted over before any worker sees the view.
const MASK_SOURCE: &str = "/.cofferdam/workshop";

/// Covers a tree of the host's with an overlay, for every view that is built after this.
pub fn stage(overlay: &Overlay) -> Result<(), SetupError> {
    let attempt = || {
        Builder {
            host: handle("/")?,
            root: handle("/")?,
            mask_source: None,
        }
        .overlay(overlay, &overlay.lower)
    };
    let staged = attempt();
    let is_invalid = staged
        .as_ref()
        .is_err_and(|error| error.kind() == ErrorKind::InvalidInput);
    let advice = if is_invalid {
        ", which must hold no mount point"
    } else {
        ""
    };
    staged.step(format_args!("stage {}{advice}", overlay.lower))
}

/// Builds each view in a mount namespace of its own.
pub fn build_all(views: &[View], proc: &Proc) -> Result<Vec<LiveView>, SetupError> {
    let current = || {
        proc.own("ns/mnt", OFlag::O_RDONLY)
            .map(OwnedFd::from)
            .step("open a mount namespace")
    };
    let run = current()?;
    let build_one = |view| {
        unshare(CloneFlags::CLONE_NEWNS).step("create a mount namespace")?;
        let mask_source = build(view)?;
        let built = LiveView {
            namespace: current()?,
            mask_source,
        };
        setns(&run, CloneFlags::CLONE_NEWNS).step("return to the run's mount namespace")?;
        Ok(built)
    };
    views.iter().map(build_one).collect()
}

/// Makes `view` the root of this process, which must have a mount namespace to itself.
pub(crate) fn enter(view: &View) -> Result<(), SetupError> {
    build(view).map(drop)
}

/// Returns what it takes to add masks later, if the view is guarded.
fn build(view: &View) -> Result<Option<MaskSource>, SetupError> {
    let host = handle("/").step("open the root")?;
    let (root, own_directories) = match &view.root {
        Some(content) => layers::writable_root(&host, content)?,
        None => (namespaces::new_root()?, Vec::new()),
    };
    let mut builder = Builder {
        host,
        root,
        mask_source: None,
    };
    for entry in &view.entries {
        match builder.add(entry) {
            // Builds and editors remove files all the time, and what is gone needs no mask.
            Err(error)
                if error.kind() == ErrorKind::NotFound && entry.content == Content::Masked => {}
            added => added.step(format_args!("mount {}", entry.path))?,
        }
    }
    builder.pin(view)?;
    if view.is_guarded {
        builder.mask_source().step("make the masks")?;
    }
    if builder.mask_source.is_some() {
        builder
            .mask(Path::new(MASK_SOURCE))
            .step("hide the masks")?;
    }
    for directory in own_directories {
        mount::restrict(directory, Forbid::CHANGES).step("protect Cofferdam's own files")?;
    }
    match view.root {
        Some(_) => namespaces::pivot_writable(&builder.root)?,
        None => namespaces::pivot(&builder.root)?,
    }
    if !view.is_guarded {
        return Ok(None);
    }
    // A mask that is added here then appears in each worker's copy too.
    namespaces::set_propagation(MsFlags::MS_SHARED).step("share the view's mounts")?;
    Ok(builder.mask_source)
}

struct Builder {
    host: OwnedFd,
    root: OwnedFd,
    mask_source: Option<MaskSource>,
}

struct MaskSource {
    directory: OwnedFd,
    file_mask: OwnedFd,
    directory_mask: OwnedFd,
    made: usize,
    /// For each path that has a stand-in or a link over it, the name of that in `directory`.
    stand_ins: HashMap<PathBuf, PathBuf>,
    /// The protected directories that have an overlay.
    layered: Vec<PathBuf>,
}

impl Builder {
    fn add(&mut self, Entry { path, content }: &Entry) -> io::Result<()> {
        match content {
            Content::Host {
                source,
                access: Access::Read,
            } => self.bind(source, path, Forbid::DEVICES_AND_CHANGES),
            Content::Host {
                source,
                access: Access::Write,
            } => self.bind(source, path, Forbid::DEVICES),
            Content::Device => self.bind(path, path, Forbid::CHANGES),
            Content::Borrowed(overlay) => self.overlay(overlay, path),
            Content::Layered(overlay) => match self.overlay(overlay, path) {
                Ok(()) => self
                    .mask_source()
                    .map(|source| source.layered.push(path.to_path_buf())),
                // It holds a mount point, or its filesystem cannot be a layer.
                Err(_) => self.bind(path, path, Forbid::DEVICES_AND_CHANGES),
            },
            Content::Stack { lower, upper, work } => mount::attach(
                layers::stack(&self.host, lower, upper, work)?,
                mount_point(&self.root, path, true)?,
            ),
            Content::Directory | Content::Link(_) | Content::File { .. } => {
                create(&self.root, path, content)
            }
            Content::Masked => self.mask(path),
            Content::StandIn {
                bytes,
                length,
                executable,
                modified,
            } => {
                let (directory, name) = self.mask_source()?.next_name();
                let file = write_file(directory, &name, bytes, *executable)?;
                file.set_len(*length)?;
                file.set_modified(UNIX_EPOCH + Duration::from_secs((*modified).into()))?;
                self.mask_with(path, name)
            }
            Content::Redirect(target) | Content::LinkToCopy(target) => {
                let (directory, name) = self.mask_source()?.next_name();
                symlinkat(&**target, directory, &name)?;
                self.mask_with(path, name)
            }
            Content::Generated(bytes) => {
                mount_point(&self.root, path, false)?;
                let (directory, name) = self.mask_source()?.next_name();
                write_file(directory, &name, bytes, false)?;
                self.mask_with(path, name)
            }
            Content::BorrowedForRun(lower) => {
                let (directory, name) = self.mask_source()?.next_name();
                let layers = mount::create(c"tmpfs", &[], Forbid::DEVICES)?;
                mount::attach(&layers, mount_point(directory, &name, true)?)?;
                let [upper, work] =
                    ["upper", "work"].map(|name| mount_point(&layers, Path::new(name), true));
                self.mount_layers([handle_beneath(&self.host, lower)?, upper?, work?], path)
            }
        }
    }

    fn bind(&self, source: &Path, path: &Path, forbid: Forbid) -> io::Result<()> {
        let tree = mount::copy(handle_beneath(&self.host, source)?)?;
        mount::restrict_tree(&tree, forbid)?;
        mount::attach(&tree, mount_point(&self.root, path, is_directory(&tree)?)?)
    }

    fn overlay(&self, Overlay { lower, upper, work }: &Overlay, path: &Path) -> io::Result<()> {
        let [lower, upper, work] =
            [lower, upper, work].map(|layer| handle_beneath(&self.host, layer));
        self.mount_layers([lower?, upper?, work?], path)
    }

    fn mount_layers(&self, [lower, upper, work]: [OwnedFd; 3], path: &Path) -> io::Result<()> {
        let overlay = layers::overlay(&[lower], &upper, &work)?;
        mount::attach(overlay, mount_point(&self.root, path, true)?)
    }

    /// Masks `path` with the mask source's file `name`.
    fn mask_with(&mut self, path: &Path, name: PathBuf) -> io::Result<()> {
        let target = handle_beneath(&self.root, path)?;
        let mask_source = self.mask_source()?;
        attach_read_only(handle_beneath(&mask_source.directory, &name)?, target)?;
        mask_source.stand_ins.insert(path.into(), name);
        Ok(())
    }

    fn mask(&mut self, path: &Path) -> io::Result<()> {
        let target = handle_beneath(&self.root, path)?;
        let mask_source = self.mask_source()?;
        let mask = if is_directory(&target)? {
            &mask_source.directory_mask
        } else {
            &mask_source.file_mask
        };
        // There may be tens of thousands, and this takes half the time of the newer calls.
        let [mask, target] = [mask, &target].map(|handle| handle.as_raw_fd().to_string());
        Ok(nix::mount::mount(
            Some(&*mask),
            &*target,
            None::<&str>,
            MsFlags::MS_BIND,
            None::<&str>,
        )?)
    }

    /// The kernel will not rename or remove a path that is a mount point anywhere in the namespace.
    /// So a second, unreachable copy of the grant takes the mounts, and the one that workers use
    /// stays a single mount, within which everything else can be renamed and linked.
    fn pin(&mut self, view: &View) -> Result<(), SetupError> {
        let writable = view
            .entries
            .iter()
            .filter_map(|entry| match &entry.content {
                Content::Host {
                    source,
                    access: Access::Write,
                } => Some(source),
                _ => None,
            });
        let writable: Vec<&OsPath> = writable.collect();
        let mut copies = HashMap::new();
        let mut deepest_first: Vec<&OsPath> = view.pins.iter().collect();
        deepest_first.sort_by_key(|pin| std::cmp::Reverse(pin.as_os_str().len()));
        for pin in deepest_first {
            let Some(grant) = writable
                .iter()
                .find(|grant| pin.starts_with(grant) && pin != **grant)
            else {
                continue;
            };
            let copy = Path::new(MASK_SOURCE).join(format!("pins-{}", copies.len()));
            if !copies.contains_key(grant) {
                self.bind(grant, &copy, Forbid::DEVICES_AND_CHANGES)
                    .step(format_args!("copy the mount of {grant}"))?;
            }
            let copy: &PathBuf = copies.entry(grant).or_insert(copy);
            match self.mask(&copy.join(pin.strip_prefix(grant).unwrap_or(pin))) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                pinned => pinned.step(format_args!("pin {pin}"))?,
            }
        }
        Ok(())
    }

    fn mask_source(&mut self) -> io::Result<&mut MaskSource> {
        let mask_source = match self.mask_source.take() {
            Some(mask_source) => mask_source,
            None => {
                let directory = mount_point(&self.root, Path::new(MASK_SOURCE), true)?;
                // A socket, because git, grep and dotenv loaders pass over what is not a regular file.
                mknodat(&directory, "file", SFlag::S_IFSOCK, Mode::empty(), 0)?;
                mkdirat(&directory, "directory", Mode::empty())?;
                mknodat(
                    &directory,
                    live::PINNED_FILES,
                    SFlag::S_IFSOCK,
                    Mode::empty(),
                    0,
                )?;
                mkdirat(&directory, live::PINNED_DIRECTORIES, Mode::empty())?;
                let read_only = |name: &str| {
                    let open = || handle_beneath(&directory, Path::new(name));
                    attach_read_only(open()?, open()?).and_then(|()| open())
                };
                let (file_mask, directory_mask) = (read_only("file")?, read_only("directory")?);
                // From here, a descriptor's number is a path.
                nix::unistd::chdir("/proc/self/fd")?;
                MaskSource {
                    directory,
                    file_mask,
                    directory_mask,
                    made: 0,
                    stand_ins: HashMap::new(),
                    layered: Vec::new(),
                }
            }
        };
        Ok(self.mask_source.insert(mask_source))
    }
}

impl MaskSource {
    fn next_name(&mut self) -> (&OwnedFd, PathBuf) {
        self.made += 1;
        (&self.directory, self.made.to_string().into())
    }
}

fn attach_read_only(source: impl AsFd, target: OwnedFd) -> io::Result<()> {
    let mask = mount::copy(source)?;
    mount::restrict(&mask, Forbid::CHANGES)?;
    mount::attach(mask, target)
}

fn parent_and_name<'a>(root: &OwnedFd, path: &'a Path) -> io::Result<(OwnedFd, &'a Path)> {
    let (parent, name) = path
        .parent()
        .zip(path.file_name())
        .ok_or(ErrorKind::InvalidInput)?;
    Ok((mount_point(root, parent, true)?, Path::new(name)))
}

/// Opens `path` beneath `root`, after creating it and its parents if need be.
pub(crate) fn mount_point(root: &OwnedFd, path: &Path, directory: bool) -> io::Result<OwnedFd> {
    match handle_beneath(root, path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        found => return found,
    }
    let (parent, name) = parent_and_name(root, path)?;
    let made = match directory {
        true => mkdirat(&parent, name, Mode::from_bits_truncate(0o755)),
        false => mknodat(
            &parent,
            name,
            SFlag::S_IFREG,
            Mode::from_bits_truncate(0o644),
            0,
        ),
    };
    // Two runs may share a kept HOME.
    made.or_else(|error| {
        if error == nix::Error::EEXIST {
            Ok(())
        } else {
            Err(error)
        }
    })?;
    handle_beneath(parent, name)
}

/// Creates an entry that needs no mount.
pub(crate) fn create(root: &OwnedFd, path: &Path, content: &Content) -> io::Result<()> {
    let (parent, name) = parent_and_name(root, path)?;
    match content {
        Content::Link(target) => match symlinkat(&**target, &parent, name) {
            Err(nix::Error::EEXIST) => Ok(()),
            linked => Ok(linked?),
        },
        Content::File { bytes, executable } => {
            write_file(&parent, name, bytes, *executable).map(drop)
        }
        _ => mount_point(&parent, name, true).map(drop),
    }
}

fn write_file(
    directory: &OwnedFd,
    name: &Path,
    bytes: &[u8],
    executable: bool,
) -> io::Result<File> {
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    let mut file = File::from(openat(directory, name, flags, Mode::empty())?);
    fchmod(
        &file,
        Mode::from_bits_truncate(if executable { 0o755 } else { 0o644 }),
    )?;
    file.write_all(bytes)?;
    Ok(file)
}
