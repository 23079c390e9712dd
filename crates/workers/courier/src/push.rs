//! Reading which refs a push would change, from the start of its body. See gitprotocol-pack(5).

use std::io;

use cofferdam_ipc::ask;
use cofferdam_policy::RefUpdate;
use cofferdam_protocol::http::{Body, Piece, Request};
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::worker::{CourierRequest, Verdict};

use crate::{Courier, Failure, Upload};

/// The list of updates, before the pack. This is room for some 30,000.
const MAX_LIST_BYTES: usize = 4 << 20;
const MAX_NAME_BYTES: usize = 1024;

impl Courier {
    /// Has the broker decide each update. The body is `held`, or else comes from `upload`, and then
    /// the pieces that had to be taken from that are returned.
    pub(crate) async fn check_push(
        &self,
        request: &Request,
        held: Option<&[u8]>,
        upload: &mut Upload,
    ) -> Result<Vec<Piece>, Failure> {
        let refused = |why: &str| {
            Failure::NotSent(
                format!("this push cannot be checked against the `push` rules: {why}").into(),
            )
        };
        if request.body == Body::WebSocket
            || request
                .headers
                .iter()
                .any(|(name, _)| name.to_ascii_lowercase().replace('_', "-") == "content-encoding")
        {
            return Err(refused("its body is encoded"));
        }
        let (mut start, mut taken) = (Vec::new(), Vec::new());
        let updates = loop {
            match updates(held.unwrap_or(&start)).map_err(refused)? {
                Some(updates) => break updates,
                None if held.is_some() || start.len() > MAX_LIST_BYTES => {
                    return Err(refused(
                        "its list of refs is cut short, or longer than 4 MiB",
                    ));
                }
                None => {}
            }
            let Some(Piece::Data(bytes)) = upload.recv().await else {
                return Err(io::Error::other("the push ended before its list of refs did").into());
            };
            start.extend_from_slice(&bytes);
            taken.push(Piece::Data(bytes));
        };
        for update in updates {
            let Verdict(denial) = ask(&self.broker, |reply_to| CourierRequest::Push {
                target: request.target.clone(),
                update,
                reply_to,
            })
            .await?;
            if let Some(denial) = denial {
                return Err(Failure::NotSent(Refusal::Denied(denial)));
            }
        }
        Ok(taken)
    }
}

/// `None` if the list goes on beyond `body`.
pub fn updates(mut body: &[u8]) -> Result<Option<Vec<RefUpdate>>, &'static str> {
    let mut updates = Vec::new();
    while let Some(digits) = body.split_off(..4) {
        let digits = str::from_utf8(digits)
            .ok()
            .filter(|digits| is_hexadecimal(digits));
        let line = match digits.and_then(|digits| usize::from_str_radix(digits, 16).ok()) {
            Some(0) => return Ok(Some(updates)),
            Some(length @ 5..) => body.split_off(..length - 4),
            _ => return Err("it is not in git's format"),
        };
        let Some(line) = line else { break };
        // The client's capabilities follow a NUL.
        let command = line.split(|byte| *byte == 0).next().unwrap_or(line);
        let command = str::from_utf8(command.strip_suffix(b"\n").unwrap_or(command))
            .map_err(|_| "a ref's name is not UTF-8")?;
        let is_id = |id: &str| matches!(id.len(), 40 | 64) && is_hexadecimal(id);
        match command.split(' ').collect::<Vec<_>>()[..] {
            ["shallow", id] if is_id(id) => {}
            [old, new, name]
                if is_id(old)
                    && is_id(new)
                    && name.len() <= MAX_NAME_BYTES
                    && !name.contains(char::is_control) =>
            {
                updates.push(RefUpdate {
                    name: name.into(),
                    is_deletion: new.bytes().all(|digit| digit == b'0'),
                });
            }
            ["push-cert"] => return Err("it is signed; push with --no-signed"),
            _ => return Err("it has a line that is not an update"),
        }
    }
    Ok(None)
}

fn is_hexadecimal(text: &str) -> bool {
    text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(text: &str) -> String {
        format!("{:04x}{text}", text.len() + 4)
    }

    #[test]
    fn every_update_is_found_however_the_body_is_cut() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let width = if random.bool() { 40 } else { 64 };
            let update = |number| RefUpdate {
                name: format!("refs/heads/é{number}"),
                is_deletion: number % 3 == 0,
            };
            let wanted: Vec<_> = (0..random.u8(..5)).map(|_| update(random.u8(..))).collect();
            let mut list = line(&format!("shallow {}\n", "c".repeat(width)));
            for RefUpdate { name, is_deletion } in &wanted {
                let (new, rest) = (
                    if *is_deletion { "0" } else { "b" },
                    random.choice(["", "\n", "\0 report-status"]).unwrap(),
                );
                list += &line(&format!(
                    "{} {} {name}{rest}",
                    "a".repeat(width),
                    new.repeat(width)
                ));
            }
            list += "0000";
            assert_eq!(
                updates(&list.as_bytes()[..random.usize(..list.len())]),
                Ok(None)
            );
            assert_eq!(updates((list + "PACK").as_bytes()), Ok(Some(wanted)));
        }
    }

    #[test]
    fn a_list_that_servers_could_read_in_two_ways_is_refused() {
        let ids = format!("{0} {0}", "a".repeat(40));
        let lines = [
            "push-cert\0".into(),
            format!("{ids} refs/heads/a b"),
            format!("{ids} refs/heads/a\n{ids}"),
            format!("{ids}0 refs/heads/a"),
        ];
        for body in lines
            .map(|text| line(&text))
            .into_iter()
            .chain(["0001", "0004", "+005a"].map(String::from))
        {
            assert!(
                updates((body.clone() + "0000").as_bytes()).is_err(),
                "{body:?}"
            );
        }
    }
}
