//! The values that an untrusted agent may use as destinations, because it did not make them up.

use std::collections::HashMap;
use std::rc::Rc;

use cofferdam_policy::flow::ValueKind;
use cofferdam_policy::{Tool, TrustedField};

use crate::named::{Named, named_in};
use crate::values::{WebUrl, usual_form};

/// At least this many of the latest trusted values are remembered.
const MAX_FIELDS: usize = 10_000;

/// Who named a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum NamedBy {
    Nobody,
    /// No stranger made it up, but an attacker may have picked it from among others.
    List,
    User,
}

/// Where a trusted value came from.
#[derive(Debug, PartialEq)]
pub struct FieldSource {
    /// The name of the tool that returned it.
    pub tool: String,
    /// That tool's role.
    pub role: String,
    /// Its place in the result.
    pub field: TrustedField,
    /// A stranger could have chosen what that call looked for.
    pub is_steered: bool,
}

/// A trusted value as it was spelled, and its source.
type Listed = (Named, Rc<FieldSource>);

/// What the user's request names, and the values of trusted fields.
#[derive(Clone, Debug, Default)]
pub struct TrustedValues {
    user: Vec<Named>,
    /// The newer values, and the older, by [`key_of`].
    fields: [HashMap<String, Vec<Listed>>; 2],
}

/// The same for every spelling of `value`, and for few other values.
pub(crate) fn key_of(value: &str) -> String {
    let url = WebUrl::parse(value).map(|url| url.in_full());
    let unschemed = url
        .as_deref()
        .and_then(|url| Some(url.split_once("://")?.1));
    let usual = usual_form(value);
    match unschemed {
        Some(url) if value.contains(['.', ':']) => url.trim_end_matches('/').into(),
        _ => usual.trim_end_matches('/').to_ascii_lowercase(),
    }
}

impl TrustedValues {
    /// Those that `request` names.
    pub fn new(request: &str) -> Self {
        Self {
            user: named_in(request),
            ..Self::default()
        }
    }

    /// Only the present request names anything.
    pub fn replace_request(&mut self, request: &str) {
        self.user = named_in(request);
    }

    /// Adds the values in a request that was written by an agent which is still trusted.
    pub fn add_request(&mut self, request: &str) {
        self.user.extend(named_in(request));
    }

    /// Remembers the `values` of one trusted field.
    pub fn add_field(&mut self, source: FieldSource, values: &[String]) {
        let source = Rc::new(source);
        for value in values {
            if self.fields[0].len() >= MAX_FIELDS {
                self.fields[1] = std::mem::take(&mut self.fields[0]);
            }
            let listed = self.fields[0].entry(key_of(value)).or_default();
            if !listed
                .iter()
                .any(|(named, other)| *other == source && named.is_spelled(value))
            {
                listed.push((Named::whole(value), source.clone()));
            }
        }
    }

    /// The fields that have had `value`, and that vouch for it as that `argument` of `tool`, or else as a link.
    pub(crate) fn sources_of(
        &self,
        value: &str,
        tool: &Tool,
        argument: Option<&str>,
    ) -> Vec<&FieldSource> {
        let (key, kind) = (key_of(value), kind_of(tool, argument));
        let listed = self
            .fields
            .iter()
            .filter_map(|fields| fields.get(&key))
            .flatten();
        listed
            .filter(|(named, source)| {
                named.is(value, kind) && source.field.vouches_for(&source.role, tool, argument)
            })
            .map(|(_, source)| &**source)
            .collect()
    }

    /// Who has named `value` as that `argument` of `tool`, or else as a link.
    pub(crate) fn of(&self, value: &str, tool: &Tool, argument: Option<&str>) -> NamedBy {
        let kind = kind_of(tool, argument);
        // In a text, a file's name that looks like a link tells no more than the user did.
        let is_named = |named: &Named| {
            named.is(value, kind)
                || (argument.is_none() && !named.is_url() && named.is_spelled(value))
        };
        // Or `docs/x@evil.test`, which is an address too, would be in `docs/`.
        let takes_path = kind.map_or(!value.contains(['@', ',', ':', '<']), |kind| {
            kind == ValueKind::Path
        });
        if self.user.iter().any(is_named) {
            NamedBy::User
        } else if (takes_path && self.user.iter().any(|named| named.holds(value)))
            || !self.sources_of(value, tool, argument).is_empty()
        {
            NamedBy::List
        } else {
            NamedBy::Nobody
        }
    }
}

fn kind_of(tool: &Tool, argument: Option<&str>) -> Option<ValueKind> {
    argument.map_or(Some(ValueKind::Url), |argument| {
        tool.declared.flow.kind_of(argument)
    })
}
