//! Lists that come a page at a time, and the filters on the list of sandboxes.

use cofferdam_protocol::service::{SandboxInfo, State};
use cofferdam_web::{Problem, Query, Response};
use percent_encoding::percent_decode_str;
use serde_json::Value;

const MAX_PER_PAGE: usize = 100;
pub const NEXT_TOKEN: &str = "x-next-token";

/// One item, after its time and its id, by which the list is in order.
pub type Item = ((u64, String), Value);

/// The page that `query` asks for, the newest first. A token names the last item of the page before,
/// so it still holds when that has gone.
pub fn page(items: Vec<Item>, query: &Query) -> Result<Response, Problem> {
    page_of_part(items, false, query)
}

/// The same. With `has_more`, further items come after a whole page of these.
pub fn page_of_part(
    mut items: Vec<Item>,
    has_more: bool,
    query: &Query,
) -> Result<Response, Problem> {
    let is_ascending = match query.get("order") {
        None | Some("desc") => false,
        Some("asc") => true,
        Some(_) => return Err(Problem::invalid("`order` is asc or desc")),
    };
    if let Some(token) = query.get("nextToken") {
        let last = token
            .split_once('_')
            .and_then(|(time, id)| Some((time.parse().ok()?, id.to_owned())));
        let last = last.ok_or(Problem::invalid("`nextToken` is not one of this server's"))?;
        items.retain(|(place, _)| {
            if is_ascending {
                *place > last
            } else {
                *place < last
            }
        });
    }
    items.sort_by(|(one, _), (other, _)| {
        if is_ascending {
            one.cmp(other)
        } else {
            other.cmp(one)
        }
    });
    let limit = query
        .parsed("limit")?
        .unwrap_or(MAX_PER_PAGE)
        .clamp(1, MAX_PER_PAGE);
    let token = items
        .get(limit - 1)
        .filter(|_| has_more || items.len() > limit)
        .map(|((time, id), _)| format!("{time}_{id}"));
    let mut response = cofferdam_web::json(
        200,
        &items
            .into_iter()
            .take(limit)
            .map(|(_, item)| item)
            .collect(),
    );
    if let Some(token) = token.and_then(|token| token.try_into().ok()) {
        response.headers_mut().insert(NEXT_TOKEN, token);
    }
    Ok(response)
}

/// The values of a parameter that may be repeated, or joined by commas.
pub fn listed<'a>(query: &'a Query, name: &str) -> Vec<&'a str> {
    query
        .all(name)
        .flat_map(|values| values.split(','))
        .collect()
}

/// Keeps those that `query` asks for.
pub fn filter(sandboxes: &mut Vec<SandboxInfo>, query: &Query) -> Result<(), Problem> {
    // The SDKs encode each name and value before they join them.
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let metadata = Query::parse(query.get("metadata")).0.into_iter();
    let metadata = Vec::from_iter(metadata.map(|(name, value)| (decoded(&name), decoded(&value))));
    let states = listed(query, "state");
    if states
        .iter()
        .any(|state| !["running", "paused"].contains(state))
    {
        return Err(Problem::invalid("`state` is running or paused"));
    }
    let after = query.get("startedAfter").map(|time| {
        cofferdam_web::parse_timestamp(time).ok_or(Problem::invalid("`startedAfter` is not a time"))
    });
    let after = after.transpose()?.unwrap_or_default();
    sandboxes.retain(|sandbox| {
        let state = if sandbox.state == State::Running {
            "running"
        } else {
            "paused"
        };
        let is_template =
            |name: &str| sandbox.template == name || sandbox.template_name.as_deref() == Some(name);
        metadata
            .iter()
            .all(|(name, value)| sandbox.settings.metadata.get(name) == Some(value))
            && (states.is_empty() || states.contains(&state))
            && query.get("template").is_none_or(is_template)
            && sandbox.started >= after
    });
    Ok(())
}
