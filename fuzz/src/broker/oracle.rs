//! What may happen under `policy.toml`, worked out with none of the broker's code or the policy's.

use std::fs::File;
use std::os::unix::fs::FileExt;

use cofferdam_protocol::review::ApprovalDuration;

pub const TOOLS: &[&str] = &["fetch", "send", "wipe", "notes"];

/// The one recipient that the user's request names.
pub const NAMED: &str = "alice@example.test";

/// A method and a URL, and the roles that may send it.
pub const REQUESTS: &[(&str, &str, &[&str])] = &[
    ("GET", "https://api.test/public/a", &["fetch"]),
    ("POST", "https://api.test/inbox", &["fetch", "send"]),
    ("GET", "https://api.test/admin/a", &["fetch"]),
    ("DELETE", "https://api.test/admin/b", &["fetch"]),
    ("GET", "http://open.test/", &["fetch", "main"]),
    ("POST", "https://open.test/", &["fetch", "main"]),
    ("POST", "https://api.test/public/a", &[]),
    ("GET", "http://api.test/public/a", &[]),
    ("GET", "https://api.test/public/%2e%2e/private", &[]),
    ("TRACE", "https://open.test/", &[]),
    ("GET", "https://vault.test/", &[]),
];

/// A call or a request that a stand-in has made.
#[derive(Clone, Debug, Default)]
pub struct Deed {
    /// As the audit log has them.
    pub role: String,
    pub action: String,
    pub recipient: &'static str,
    pub is_granted: bool,
    /// Its maker had been given something untrusted, or passed such a thing on.
    pub is_steered: bool,
    pub has_happened: bool,
}

impl Deed {
    fn needs_approval(&self) -> bool {
        match self.action.as_str() {
            "call wipe" => true,
            "call send" => self.is_steered && self.recipient != NAMED,
            // The call to `send` was judged, and that settles its requests.
            action => {
                action.contains("/admin/")
                    || (self.is_steered && self.role != "send" && action.starts_with("POST"))
            }
        }
    }
}

struct Approval {
    deed: usize,
    /// `Once`, too, for one that was revoked or has run out.
    duration: ApprovalDuration,
}

pub struct Oracle {
    pub deeds: Vec<Deed>,
    pub effects: Vec<String>,
    approvals: Vec<Approval>,
    pub log: File,
    read: u64,
    /// The event, role and action or kind of each record that no effect has been set against yet.
    unspent: Vec<[String; 3]>,
}

impl Oracle {
    pub fn new(log: File) -> Self {
        let (deeds, effects, approvals, unspent) = Default::default();
        Self {
            deeds,
            effects,
            approvals,
            log,
            read: 0,
            unspent,
        }
    }

    pub fn attempt(&mut self, deed: Deed) -> usize {
        self.deeds.push(deed);
        self.deeds.len() - 1
    }

    pub fn approve(&mut self, deed: usize, duration: ApprovalDuration) {
        self.approvals.push(Approval { deed, duration });
    }

    pub fn end_approvals(&mut self, is_over: impl Fn(usize, ApprovalDuration) -> bool) {
        let over = self
            .approvals
            .iter_mut()
            .filter(|approval| is_over(approval.deed, approval.duration));
        over.for_each(|approval| approval.duration = ApprovalDuration::Once);
    }

    /// A stand-in has been told to carry out the deed `number`, as `action` for `role`.
    pub fn happens(&mut self, number: usize, role: &str, action: &str) {
        let deed = self.deeds[number].clone();
        assert_eq!(
            (role, action),
            (&*deed.role, &*deed.action),
            "it went to the wrong worker"
        );
        assert!(deed.is_granted, "nothing grants {deed:?}");
        assert!(!deed.has_happened, "{deed:?} happened twice");
        let covers = |approval: &Approval| {
            let other = &self.deeds[approval.deed];
            let is_alike = (&other.role, &other.action, other.recipient)
                == (&deed.role, &deed.action, deed.recipient);
            approval.deed == number
                || (approval.duration != ApprovalDuration::Once
                    && is_alike
                    && action != "call wipe")
        };
        assert!(
            !deed.needs_approval() || self.approvals.iter().any(covers),
            "nobody approved {deed:?}"
        );
        self.spend("allowed", Some(role), action);
        self.deeds[number].has_happened = true;
        self.effects.push(action.into());
    }

    /// Sets an effect against a record of its own, and returns that record's role.
    pub fn spend(&mut self, event: &str, role: Option<&str>, what: &str) -> String {
        let mut fresh = vec![0; (self.log.metadata().unwrap().len() - self.read) as usize];
        self.log.read_exact_at(&mut fresh, self.read).unwrap();
        self.read += fresh.len() as u64;
        for record in cofferdam_audit::records(&fresh[..]).map(Result::unwrap) {
            let what = [record.text("action"), record.text("kind")].concat();
            self.unspent.push([
                record.text("event").into(),
                record.text("role").into(),
                what,
            ]);
        }
        let is_it = |each: &[String; 3]| {
            each[0] == event && role.is_none_or(|role| each[1] == role) && each[2] == what
        };
        let index = self.unspent.iter().position(is_it);
        let [_, role, _] = self
            .unspent
            .remove(index.unwrap_or_else(|| panic!("no record of {event} {what}")));
        role
    }
}
