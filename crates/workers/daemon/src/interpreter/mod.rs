//! `run_code`: contexts, each of which keeps one interpreter running between requests.

mod kernel;
mod language;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use cofferdam_web::envelope::MAX_BYTES;
use cofferdam_web::{Problem, Request, Response, parse_json, read_whole};
use futures_util::stream;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use self::kernel::{Execution, Kernel};
use self::language::Language;
use crate::Daemon;

const MAX_CONTEXTS: usize = 64;
/// An interpreter waits while its client has this many lines still to read.
const MAX_UNREAD: usize = 4;

#[derive(Default)]
pub struct Contexts(RefCell<Vec<Context>>);

struct Context {
    id: String,
    language: Language,
    directory: String,
    /// It is the one for code that names only a language.
    is_default: bool,
    kernel: Option<Kernel>,
}

#[derive(Deserialize)]
struct Call {
    code: Option<String>,
    context_id: Option<String>,
    language: Option<String>,
    cwd: Option<String>,
    env_vars: Option<BTreeMap<String, String>>,
}

impl Context {
    fn describe(&self) -> Value {
        json!({ "id": self.id, "language": self.language.name(), "cwd": self.directory })
    }
}

impl Daemon {
    pub async fn interpret(
        self: &Rc<Self>,
        method: &str,
        path: &str,
        request: Request,
    ) -> Result<Response, Problem> {
        let call: Call = parse_json(&read_whole(request.into_body(), MAX_BYTES).await?)?;
        let language = call
            .language
            .as_deref()
            .map_or(Ok(Language::Python), str::parse)?;
        let mut contexts = self.contexts.0.borrow_mut();
        if contexts.is_empty() {
            // The SDKs expect these two to be listed first. Neither starts until it has code to run.
            self.default_context(&mut contexts, Language::Python)?;
            self.default_context(&mut contexts, Language::JavaScript)?;
        }
        let find = |contexts: &[Context], id: &str| {
            let position = contexts.iter().position(|context| context.id == id);
            position.ok_or_else(|| Problem::new(404, format!("Context {id} not found")))
        };
        let answer = match (method, &Vec::from_iter(path.split('/').skip(1))[..]) {
            ("GET", ["health"]) => json!("OK"),
            ("POST", ["execute"]) => {
                let position = match &call.context_id {
                    Some(_) if call.language.is_some() => {
                        return Err(Problem::invalid(
                            "give a context or a language, and not both",
                        ));
                    }
                    Some(id) => find(&contexts, id)?,
                    None => self.default_context(&mut contexts, language)?,
                };
                return self.execute(&mut contexts[position], call);
            }
            ("GET", ["contexts"]) => contexts.iter().map(Context::describe).collect(),
            ("POST", ["contexts"]) => {
                let mut context = self.new_context(&contexts, language, call.cwd.as_deref())?;
                std::fs::create_dir_all(&context.directory)
                    .map_err(crate::about(&context.directory))?;
                context.kernel = Some(self.start_kernel(language, &context.directory)?);
                contexts.push_mut(context).describe()
            }
            ("POST", ["contexts", id, "restart"]) => {
                let position = find(&contexts, id)?;
                contexts[position].kernel = None;
                Value::Null
            }
            ("DELETE", ["contexts", id]) => {
                let position = find(&contexts, id)?;
                contexts.remove(position);
                Value::Null
            }
            _ => {
                return Err(Problem::unsupported(format_args!(
                    "{method} {path} in the code interpreter"
                )));
            }
        };
        Ok(cofferdam_web::json(200, &answer))
    }

    fn new_context(
        &self,
        contexts: &[Context],
        language: Language,
        directory: Option<&str>,
    ) -> Result<Context, Problem> {
        if contexts.len() >= MAX_CONTEXTS {
            return Err(Problem::invalid(format!(
                "the sandbox has reached its limit of {MAX_CONTEXTS} contexts"
            )));
        }
        let directory = self.locate(self.account(None)?, directory.unwrap_or_default());
        Ok(Context {
            id: format!("{:016x}", crate::random()),
            language,
            directory: directory.to_string_lossy().into(),
            is_default: false,
            kernel: None,
        })
    }

    fn default_context(
        &self,
        contexts: &mut Vec<Context>,
        language: Language,
    ) -> Result<usize, Problem> {
        if let Some(position) = contexts
            .iter()
            .position(|each| each.is_default && each.language == language)
        {
            return Ok(position);
        }
        let context = self.new_context(contexts, language, None)?;
        contexts.push(Context {
            is_default: true,
            ..context
        });
        Ok(contexts.len() - 1)
    }

    fn execute(&self, context: &mut Context, call: Call) -> Result<Response, Problem> {
        let code = call
            .code
            .ok_or(Problem::invalid("the request has no `code`"))?;
        let request = context
            .language
            .request(&code, &call.env_vars.unwrap_or_default())?;
        let (client, mut lines) = mpsc::channel(MAX_UNREAD);
        let earlier = context.kernel.take();
        let has_lost_state = earlier.as_ref().is_some_and(Kernel::has_ended_unseen);
        let kernel = match earlier.filter(Kernel::is_running) {
            Some(kernel) => kernel,
            None => self.start_kernel(context.language, &context.directory)?,
        };
        context.kernel.insert(kernel).submit(Execution {
            request,
            client,
            has_lost_state,
        })?;
        let lines = stream::poll_fn(move |task| lines.poll_recv(task).map(|line| line.map(Ok)));
        Ok(cofferdam_web::typed(
            200,
            "application/x-ndjson",
            cofferdam_web::streamed(lines),
        ))
    }
}
