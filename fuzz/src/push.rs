//! The start of a push, against a reading of git's own documentation. The input is the request's body.

use cofferdam_courier::push::updates;

/// Each ref that git's server would update, and whether it would delete it.
fn as_a_server_reads(mut body: &[u8]) -> Vec<(String, bool)> {
    let mut refs = Vec::new();
    while let length @ 4.. = usize::from_str_radix(str::from_utf8(&body[..4]).unwrap(), 16).unwrap()
    {
        let line = &body[4..length];
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let line = line.split(|byte| *byte == 0).next().unwrap();
        let line = str::from_utf8(line).unwrap().trim_end_matches('\n');
        if let [_, new, name] = line.splitn(3, ' ').collect::<Vec<_>>()[..] {
            refs.push((name.into(), new.trim_matches('0').is_empty()));
        }
        body = &body[length..];
    }
    refs
}

/// Runs the oracles on one input.
pub fn check(body: &[u8]) {
    let read =
        |length: usize| {
            let list = updates(&body[..length]).transpose()?;
            Some(list.map(|list| {
                Vec::from_iter(list.into_iter().map(|each| (each.name, each.is_deletion)))
            }))
        };
    let whole = read(body.len());
    let earliest = (0..=body.len().min(400)).find_map(read);
    assert!(
        earliest.is_none() || earliest == whole,
        "later bytes change the answer"
    );
    if let Some(Ok(refs)) = whole {
        assert_eq!(refs, as_a_server_reads(body));
    }
}

/// An update, a deletion, and a shallow clone's line.
pub fn seeds() -> Vec<Vec<u8>> {
    let (none, some) = ("0".repeat(40), "a".repeat(40));
    let line = |text: String| format!("{:04x}{text}", text.len() + 4);
    let update = line(format!("{none} {some} refs/heads/main\0 report-status\n"));
    let deletion = line(format!("{some} {none} refs/tags/v1"));
    let shallow = line(format!("shallow {some}\n"));
    [
        format!("{update}0000PACK"),
        format!("{shallow}{update}{deletion}0000"),
    ]
    .map(Vec::from)
    .into()
}
