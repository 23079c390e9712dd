//! The labels of places, origins and results.

use std::path::{Path, PathBuf};

use cofferdam_policy::flow::{Declared, Flow};
use cofferdam_policy::{OsPath, Policy, Role};
use serde::{Deserialize, Serialize};

use crate::requests::is_model;
use crate::{Label, Outbound, Taint};

/// What a worker takes on by reading something.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceLabel {
    /// What the policy says, or the broker has seen.
    pub taint: Taint,
    /// A source that the policy says nothing of, and that is therefore presumed untrusted.
    pub presumed_untrusted: Option<String>,
}

/// One granted tree. The broker cannot see which files are read, so it has one label.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct LabelledTree {
    pub path: OsPath,
    pub is_writable: bool,
    pub source_label: SourceLabel,
    /// Some of it is declared public, so writing private data here changes its label.
    pub is_partly_public: bool,
}

/// The tree at `path`. `resolve` says where a path in the policy leads.
pub fn label_tree(
    flow: &Flow,
    path: &Path,
    is_writable: bool,
    is_in_project: bool,
    resolve: impl Fn(&OsPath) -> PathBuf,
) -> LabelledTree {
    let mut declared: Vec<_> = flow
        .paths
        .iter()
        .map(|each| (resolve(&each.0), each.1))
        .collect();
    declared.retain(|(other, _)| path.starts_with(other) || other.starts_with(path));
    declared.sort_by_key(|(other, _)| other.as_os_str().len());
    let (above, beneath): (Vec<_>, Vec<_>) = declared
        .iter()
        .partition(|(other, _)| path.starts_with(other));
    let whole = above
        .iter()
        .fold(Declared::default(), |outer, (_, inner)| inner.or(outer));
    let worst = beneath
        .iter()
        .fold(whole, |worst, (_, part)| worst.worst(part.raising()));

    let name = || path.display().to_string();
    let taint = Taint::new(
        Label {
            private: true,
            ..Label::default()
        }
        .unless(worst),
        name,
    );
    let presumed_untrusted = (worst.untrusted.is_none() && !is_in_project).then(name);
    let is_partly_public = declared.iter().any(|(_, each)| each.private == Some(false));
    LabelledTree {
        path: path.into(),
        is_writable,
        source_label: SourceLabel {
            taint,
            presumed_untrusted,
        },
        is_partly_public,
    }
}

/// What the policy says of the answer to `outbound`.
pub(crate) fn declared_for(flow: &Flow, outbound: Outbound) -> Declared {
    let applying = flow.origins.iter().map(|each| match &each.0 {
        rule if outbound.is_within(rule) => each.1,
        rule if outbound.might_be_within(rule) => each.1.raising(),
        _ => Declared::default(),
    });
    applying.fold(Declared::default(), Declared::worst)
}

/// What `role` takes on from the answer to `outbound`.
pub fn label_of_answer(policy: &Policy, role: &Role, outbound: Outbound) -> SourceLabel {
    if is_model(&policy.flow, outbound) {
        return SourceLabel::default();
    }
    let declared = declared_for(&policy.flow, outbound);
    let has_secret = matches!(outbound, Outbound::Request { origin, .. } if !policy.secrets_at(role, origin).is_empty());
    let label = Label {
        private: has_secret,
        ..Label::default()
    }
    .unless(declared);
    let name = || outbound.place();
    SourceLabel {
        taint: Taint::new(label, name),
        presumed_untrusted: declared.untrusted.is_none().then(name),
    }
}

/// What a result of the tool `name` carries, besides all that its worker read.
pub fn result_taint(role: &Role, name: &str) -> Taint {
    // A command's or a built-in tool's result comes from its grants. Any other could hold anything.
    let is_unknown = !role.kind.is_built_in && role.kind.command.is_none();
    let label = Label {
        untrusted: is_unknown,
        private: is_unknown,
        confidential: false,
    }
    .unless(role.flow.returns);
    Taint::new(label, || format!("the result of {name}"))
}
