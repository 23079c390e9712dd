//! The server's answers, in E2B's JSON.

use cofferdam_protocol::service::{
    BuildInfo, BuildStatus, Egress, OnTimeout, Sample, SandboxInfo, Settings, State, TemplateInfo,
};
use cofferdam_web::timestamp;
use serde_json::{Value, json};

/// The version of E2B's own daemon by which the SDKs decide what they may ask for.
const ENVD_VERSION: &str = "0.6.4";

/// Without the fields that are null, since the SDKs take no null for one that is optional.
fn with_optional(mut required: Value, optional: Value) -> Value {
    for (name, value) in optional
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null())
    {
        required[name] = value.clone();
    }
    required
}

/// As a list shows it.
pub fn listed(sandbox: &SandboxInfo) -> Value {
    let required = json!({
        "sandboxID": sandbox.id,
        "templateID": sandbox.template,
        "clientID": "cofferdam",
        "envdVersion": ENVD_VERSION,
        "state": if sandbox.state == State::Running { "running" } else { "paused" },
        "startedAt": timestamp(sandbox.started),
        "endAt": timestamp(sandbox.ends),
        "expiresAt": sandbox.expires.map(timestamp),
        "pausedRetentionSeconds": sandbox.settings.retention,
        "cpuCount": sandbox.processors,
        "memoryMB": sandbox.memory >> 20,
        "diskSizeMB": sandbox.disk >> 20,
        "metadata": sandbox.settings.metadata,
    });
    with_optional(required, json!({ "alias": sandbox.template_name }))
}

/// With its tokens and its settings.
pub fn sandbox(sandbox: &SandboxInfo, domain: &str) -> Value {
    let Settings {
        egress,
        on_timeout,
        resumes_itself,
        ..
    } = &sandbox.settings;
    let optional = json!({
        "domain": domain,
        "envdAccessToken": sandbox.access_token.expose(),
        "trafficAccessToken": sandbox.traffic_token.expose(),
        "allowInternetAccess": egress.has_internet,
        "network": network(&sandbox.settings),
        "lifecycle": { "autoResume": resumes_itself, "onTimeout": if *on_timeout == OnTimeout::Kill { "kill" } else { "pause" } },
        "pauseMode": match sandbox.state {
            State::Running => None,
            State::Frozen => Some("full"),
            State::Stored => Some("filesystem"),
        },
    });
    with_optional(listed(sandbox), optional)
}

fn network(
    Settings {
        egress,
        is_public,
        host_mask,
        ..
    }: &Settings,
) -> Value {
    let Egress { rules, values, .. } = egress;
    let mut transforms = Value::Null;
    for ((host, name), value) in rules.headers.iter().zip(values) {
        if transforms[host].is_null() {
            transforms[host] = json!([{}]);
        }
        transforms[host][0]["transform"]["headers"][name] = value.expose().into();
    }
    let if_any = |list: &[String]| (!list.is_empty()).then(|| list.to_vec());
    let optional = json!({
        "allowOut": if_any(&rules.allowed),
        "denyOut": if_any(&rules.denied),
        "rules": transforms,
        "allowPublicTraffic": is_public,
        "maskRequestHost": host_mask,
    });
    with_optional(json!({}), optional)
}

pub fn sample(sample: &Sample) -> Value {
    json!({
        "timestamp": timestamp(sample.time),
        "timestampUnix": sample.time / 1000,
        "cpuCount": sample.processors,
        "cpuUsedPct": sample.processor_percent,
        "memUsed": sample.memory_used,
        "memTotal": sample.memory,
        // The page cache is the host's, and is not measured.
        "memCache": 0,
        "diskUsed": sample.disk_used,
        "diskTotal": sample.disk,
    })
}

pub fn status(build: &BuildInfo) -> &'static str {
    match build.status {
        BuildStatus::Waiting => "waiting",
        BuildStatus::Building => "building",
        BuildStatus::Ready => "ready",
        BuildStatus::Failed { .. } => "error",
    }
}

pub fn build(build: &BuildInfo) -> Value {
    json!({
        "buildID": build.id,
        "status": status(build),
        "createdAt": timestamp(build.created),
        "updatedAt": timestamp(build.created),
        "cpuCount": build.processors,
        "memoryMB": build.memory >> 20,
        "envdVersion": ENVD_VERSION,
        "tags": if build.status == BuildStatus::Ready { &build.tags[..] } else { &[] },
    })
}

/// With the fields of each of E2B's several forms of it.
pub fn template(template: &TemplateInfo) -> Value {
    let newest = template.builds.last().cloned().unwrap_or_default();
    let is_default = |build: &&BuildInfo| {
        build.status == BuildStatus::Ready && build.tags.iter().any(|tag| tag == "default")
    };
    let default = template.builds.iter().find(is_default);
    let shown = default.unwrap_or(&newest);
    let required = json!({
        "templateID": template.id,
        "buildID": shown.id,
        "names": Vec::from_iter(&template.name),
        "aliases": Vec::from_iter(&template.name),
        "public": template.is_shared,
        "isDefault": template.is_shared,
        "cpuCount": shown.processors,
        "memoryMB": shown.memory >> 20,
        "diskSizeMB": 0,
        "envdVersion": ENVD_VERSION,
        "createdAt": timestamp(template.created),
        "updatedAt": timestamp(newest.created.max(template.created)),
        "createdBy": null,
        "lastSpawnedAt": template.last_used.map(timestamp),
        "spawnCount": template.uses,
        "buildCount": template.builds.len(),
        "buildStatus": status(shown),
        "builds": Vec::from_iter(template.builds.iter().rev().map(build)),
    });
    with_optional(required, json!({ "defaultBuild": default.map(build) }))
}

/// One build of a template that is a snapshot.
pub fn snapshot(template: &TemplateInfo, build: &BuildInfo) -> Value {
    let tag = build.tags.first().unwrap_or(&build.id);
    let names = Vec::from_iter(template.name.iter().map(|name| format!("{name}:{tag}")));
    json!({ "snapshotID": format!("{}:{tag}", template.name.as_ref().unwrap_or(&template.id)), "names": names })
}
