//! The `pages` option, and the line that separates pages.

use std::ops::Range;

use crate::{Failure, Request, count, unreadable};

/// The indices, from 0, that the `pages` option (`3`, `2-5` or `2-`) picks out of `total` pages.
pub fn selected_pages(request: &Request, total: usize) -> Result<Range<usize>, Failure> {
    let Some(range) = request.option("pages") else {
        return Ok(0..total);
    };
    let (first, last) = bounds(range).ok_or_else(|| {
        unreadable(format!(
            "{range:?} is not a range of pages such as 3, 2-5 or 2-"
        ))
    })?;
    if first > total {
        let total = count(total, "page");
        return Err(unreadable(format!(
            "there is no page {first}: the document has {total}"
        )));
    }
    Ok(first - 1..last.min(total))
}

fn bounds(range: &str) -> Option<(usize, usize)> {
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let first = first.trim().parse().ok()?;
    let last = if last.trim().is_empty() {
        usize::MAX
    } else {
        last.trim().parse().ok()?
    };
    (1..=last).contains(&first).then_some((first, last))
}

/// The line that opens the page at `index`, counted from 0.
pub fn page_marker(index: usize) -> String {
    format!("<!-- page {} -->", index + 1)
}
