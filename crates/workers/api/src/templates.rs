//! The routes about templates, their builds and tags, and snapshots.

use std::fs::File;
use std::io::Write;

use cofferdam_protocol::daemon::BuildStep;
use cofferdam_protocol::service::{
    BuildFrom, BuildStatus, Call, FrontRequest, MAX_UPLOAD_BYTES, NewBuild, Recipe, Reply,
    TemplateCall, TemplateInfo, split_tag,
};
use cofferdam_protocol::setup::describe;
use cofferdam_web::{
    Problem, Query, RequestBody, Response, empty, header, json, parse_json, timestamp,
};
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;

use crate::bodies::{Others, size};
use crate::control::Control;
use crate::{CLIENT_TIMEOUT, Failure, Front, describe, out_of_turn, pages};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Naming {
    #[serde(alias = "target", alias = "alias")]
    pub name: String,
    tags: Option<Vec<String>>,
    cpu_count: Option<u32>,
    #[serde(rename = "memoryMB")]
    memory: Option<u32>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StartBuild {
    from_image: Option<String>,
    from_template: Option<String>,
    steps: Option<Vec<Step>>,
    start_cmd: Option<String>,
    ready_cmd: Option<String>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Step {
    r#type: String,
    #[serde(default)]
    args: Vec<String>,
    files_hash: Option<String>,
}

impl Step {
    fn into_step(self) -> Result<BuildStep, Problem> {
        let optional = |index: usize| {
            self.args
                .get(index)
                .filter(|word| !word.is_empty())
                .cloned()
        };
        let wrong = || Problem::invalid(format!("a {} step has the wrong arguments", self.r#type));
        Ok(
            match (self.r#type.to_ascii_uppercase().as_str(), &self.args[..]) {
                ("RUN", [command, ..]) => BuildStep::Run {
                    command: command.clone(),
                    user: optional(1),
                },
                ("COPY" | "ADD", [from, to, ..]) => BuildStep::Copy {
                    hash: self.files_hash.clone().ok_or_else(wrong)?,
                    from: from.clone(),
                    to: to.clone(),
                    mode: optional(3)
                        .map(|mode| u32::from_str_radix(&mode, 8).map_err(|_| wrong()))
                        .transpose()?,
                },
                ("ENV" | "ARG", words) if words.len() % 2 == 0 => BuildStep::Environment(
                    words
                        .chunks(2)
                        .map(|pair| (pair[0].clone(), pair[1].clone()))
                        .collect(),
                ),
                ("WORKDIR", [path, ..]) => BuildStep::Directory(path.clone()),
                ("USER", [name, ..]) => BuildStep::User(name.clone()),
                ("RUN" | "COPY" | "ADD" | "ENV" | "ARG" | "WORKDIR" | "USER", _) => {
                    return Err(wrong());
                }
                (other, _) => return Err(Problem::unsupported(format_args!("the step {other}"))),
            },
        )
    }
}

impl StartBuild {
    pub fn into_recipe(self) -> Result<Recipe, Problem> {
        // Nothing is cached, so every build is as if forced.
        self.others.refuse(&["force"])?;
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        Ok(Recipe {
            from: match (given(self.from_image), given(self.from_template)) {
                (Some(image), None) => BuildFrom::Image(image),
                (None, Some(template)) => BuildFrom::Template(template),
                _ => {
                    return Err(Problem::invalid(
                        "a build has either `fromImage` or `fromTemplate`",
                    ));
                }
            },
            steps: self
                .steps
                .into_iter()
                .flatten()
                .map(Step::into_step)
                .collect::<Result<_, _>>()?,
            start: given(self.start_cmd),
            ready: given(self.ready_cmd),
        })
    }
}

impl Control<'_> {
    /// Nothing, if there is no such route.
    pub async fn about_templates(
        &self,
        method: &str,
        path: &[&str],
    ) -> Result<Option<Response>, Failure> {
        let about = |name: &str, call| self.call(Call::Template(name.into(), call));
        Ok(Some(match (method, path) {
            ("GET", ["snapshots"]) => list_snapshots(self.templates().await?, &self.query)?,
            ("GET", ["templates"]) => list(self.templates().await?, &self.query)?,
            ("POST", ["templates"]) => self.new_build().await?,
            ("POST", ["templates", "tags"]) => {
                let Naming { name, tags, .. } = parse_json(&self.body)?;
                let tags = tags
                    .filter(|tags| !tags.is_empty())
                    .ok_or(Problem::invalid("the request has no tags"))?;
                let Reply::Text(build) = about(&name, TemplateCall::Tag(tags.clone())).await?
                else {
                    return Err(out_of_turn());
                };
                json(201, &json!({ "buildID": build, "tags": tags }))
            }
            ("DELETE", ["templates", "tags"]) => {
                let Naming { name, tags, .. } = parse_json(&self.body)?;
                about(&name, TemplateCall::Untag(tags.unwrap_or_default()))
                    .await
                    .map(|_| empty(204))?
            }
            ("GET", ["templates", "aliases", name] | ["templates", name]) => {
                json(200, &describe::template(&self.template(name).await?))
            }
            ("DELETE", ["templates", name]) => about(name, TemplateCall::Remove)
                .await
                .map(|_| empty(204))?,
            ("GET", ["templates", name, "tags"]) => {
                let template = self.template(name).await?;
                let tags = template.ready_builds().flat_map(|build| {
                    build.tags.iter().map(|tag| json!({ "tag": tag, "buildID": build.id, "createdAt": timestamp(build.created) }))
                });
                json(200, &tags.collect())
            }
            ("GET", ["templates", name, "builds"]) => {
                self.list_builds(&self.template(name).await?)?
            }
            ("GET", ["templates", name, "files", hash]) => {
                let Reply::Text(token) =
                    about(name, TemplateCall::UploadPlace((*hash).into())).await?
                else {
                    return Err(out_of_turn());
                };
                json(
                    201,
                    &json!({ "present": false, "url": format!("{}/uploads/{token}", self.own_url()) }),
                )
            }
            ("POST", ["templates", name, "builds", build]) => {
                let recipe = parse_json::<StartBuild>(&self.body)?.into_recipe()?;
                about(name, TemplateCall::StartBuild((*build).into(), recipe))
                    .await
                    .map(|_| empty(202))?
            }
            ("GET", ["templates", name, "builds", build, "status"]) => {
                let from = self.query.parsed("logsOffset")?.unwrap_or_default();
                build_status(
                    name,
                    about(name, TemplateCall::BuildStatus((*build).into(), from)).await?,
                )?
            }
            _ => return Ok(None),
        }))
    }

    /// As the client has reached this server, perhaps through a proxy of its own.
    fn own_url(&self) -> String {
        let is_secure = self.front.tls.is_some()
            || header(&self.head.headers, "x-forwarded-proto") == Some("https");
        let host = header(&self.head.headers, "host").unwrap_or(&self.front.domain);
        format!("{}://{host}", if is_secure { "https" } else { "http" })
    }

    async fn templates(&self) -> Result<Vec<TemplateInfo>, Failure> {
        match self.call(Call::Templates).await? {
            Reply::Templates(templates) => Ok(templates),
            _ => Err(out_of_turn()),
        }
    }

    pub async fn template(&self, name: &str) -> Result<TemplateInfo, Failure> {
        match self
            .call(Call::Template(name.into(), TemplateCall::Describe))
            .await?
        {
            Reply::Template(template) => Ok(template),
            _ => Err(out_of_turn()),
        }
    }

    async fn new_build(&self) -> Result<Response, Failure> {
        let Naming {
            name,
            tags,
            cpu_count,
            memory,
            others,
        } = parse_json(&self.body)?;
        others.refuse(&[])?;
        let build = NewBuild {
            name,
            tags: tags.unwrap_or_default(),
            size: size(cpu_count, memory),
        };
        let Reply::Template(template) = self.call(Call::NewBuild(build)).await? else {
            return Err(out_of_turn());
        };
        let (build, names) = (
            template.builds.last().ok_or_else(out_of_turn)?,
            Vec::from_iter(&template.name),
        );
        let answer = json!({ "templateID": template.id, "buildID": build.id, "public": false, "names": names, "aliases": names, "tags": build.tags });
        Ok(json(202, &answer))
    }

    fn list_builds(&self, template: &TemplateInfo) -> Result<Response, Problem> {
        let (statuses, tags) = (
            pages::listed(&self.query, "statuses"),
            pages::listed(&self.query, "tags"),
        );
        let builds = template.builds.iter().filter(|build| {
            (statuses.is_empty() || statuses.contains(&describe::status(build)))
                && (tags.is_empty() || build.tags.iter().any(|tag| tags.contains(&tag.as_str())))
        });
        pages::page(
            builds
                .map(|build| ((build.created, build.id.clone()), describe::build(build)))
                .collect(),
            &self.query,
        )
    }
}

pub fn list(templates: Vec<TemplateInfo>, query: &Query) -> Result<Response, Problem> {
    let templates = templates.iter().filter(|each| each.snapshot_of.is_none());
    let items = templates.map(|each| ((each.created, each.id.clone()), describe::template(each)));
    pages::page(items.collect(), query)
}

pub fn list_snapshots(templates: Vec<TemplateInfo>, query: &Query) -> Result<Response, Problem> {
    let mut items = Vec::new();
    for template in templates {
        let Some(sandbox) = &template.snapshot_of else {
            continue;
        };
        for build in template.ready_builds() {
            let is_named = |wanted: &str| {
                let (name, tag) = split_tag(wanted);
                template.is_called(name)
                    && tag.is_none_or(|tag| build.tags.iter().any(|own| own == tag))
            };
            if query.get("sandboxID").is_none_or(|id| id == sandbox)
                && query.get("name").is_none_or(is_named)
            {
                items.push((
                    (build.created, build.id.clone()),
                    describe::snapshot(&template, build),
                ));
            }
        }
    }
    pages::page(items, query)
}

fn build_status(template: &str, reply: Reply) -> Result<Response, Failure> {
    let Reply::BuildStatus(build, lines) = reply else {
        return Err(out_of_turn());
    };
    let entries = lines.iter().map(
        |(time, line)| json!({ "timestamp": timestamp(*time), "message": line, "level": "info" }),
    );
    let mut status = json!({
        "templateID": template,
        "buildID": build.id,
        "status": describe::status(&build),
        "logs": Vec::from_iter(lines.iter().map(|(_, line)| line)),
        "logEntries": Vec::from_iter(entries),
    });
    if let BuildStatus::Failed { step, why } = &build.status {
        status["reason"] = json!({ "message": why, "step": step });
    }
    Ok(json(200, &status))
}

impl Front {
    /// Saves the archive for a `COPY` step.
    pub(crate) async fn upload(
        &self,
        token: &str,
        mut body: RequestBody,
    ) -> Result<Response, Failure> {
        let Reply::File(file) = self
            .server
            .ask(|reply_to| FrontRequest::Upload {
                token: token.into(),
                length: hyper::body::Body::size_hint(&body).exact(),
                reply_to,
            })
            .await?
        else {
            return Err(out_of_turn());
        };
        let (mut file, mut length) = (File::from(file.0), 0);
        let cut = || Problem::invalid("the upload was cut short");
        while let Some(frame) = timeout(CLIENT_TIMEOUT, body.frame())
            .await
            .map_err(|_| cut())?
        {
            let piece = frame.map_err(|_| cut())?.into_data().unwrap_or_default();
            length += piece.len() as u64;
            if length > MAX_UPLOAD_BYTES {
                return Err(cofferdam_web::too_long(MAX_UPLOAD_BYTES as usize).into());
            }
            file.write_all(&piece).map_err(|error| {
                Problem::new(
                    507,
                    format!("the upload cannot be stored: {}", describe(&error)),
                )
            })?;
        }
        Ok(empty(200))
    }
}
