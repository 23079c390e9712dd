//! The two accounts of a sandbox. The kernel knows only one, and the other only seems to be root.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use cofferdam_protocol::inside::{ACCOUNT, ACCOUNT_HOME, ACCOUNT_ID};
use cofferdam_web::{Problem, header};
use hyper::HeaderMap;

use crate::Daemon;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Account {
    User,
    Root,
}

impl Account {
    pub fn named(name: &str) -> Result<Self, Problem> {
        match name {
            ACCOUNT => Ok(Self::User),
            "root" | "0" => Ok(Self::Root),
            _ => Err(Problem::new(
                401,
                format!("invalid username: '{name}'; a sandbox has only {ACCOUNT} and root"),
            )),
        }
    }

    pub fn name(self) -> &'static str {
        if self == Self::Root { "root" } else { ACCOUNT }
    }

    pub fn home(self) -> &'static Path {
        Path::new(if self == Self::Root {
            "/root"
        } else {
            ACCOUNT_HOME
        })
    }
}

impl Daemon {
    /// The account `name`, or else the template's.
    pub fn account(&self, name: Option<&str>) -> Result<Account, Problem> {
        let defaults = self.defaults.borrow();
        let name = name
            .filter(|name| !name.is_empty())
            .or(defaults.user.as_deref());
        name.map_or(Ok(Account::User), Account::named)
    }

    /// The one that a call names, as the user of HTTP's basic authentication.
    pub fn account_of_call(&self, headers: &HeaderMap) -> Result<Account, Problem> {
        let encoded =
            header(headers, "authorization").and_then(|value| value.strip_prefix("Basic "));
        let decoded = encoded
            .map(|encoded| BASE64_STANDARD.decode(encoded))
            .transpose();
        let decoded = decoded.map_err(|_| Problem::invalid("the user's name is not in Base64"))?;
        let text = decoded.as_deref().map(String::from_utf8_lossy);
        self.account(text.as_deref().and_then(|text| text.split(':').next()))
    }

    /// Where `path` is. A relative one starts at the home, and none at all is the template's directory.
    pub fn locate(&self, account: Account, path: &str) -> PathBuf {
        let defaults = self.defaults.borrow();
        let path = match path {
            "" => defaults.directory.as_deref().unwrap_or_default(),
            path => path,
        };
        let path = Path::new(path);
        let whole = account.home().join(path.strip_prefix("~").unwrap_or(path));
        cofferdam_policy::OsPath::from(whole).without_dots()
    }
}

/// Adds the account to the root's files, where an image or an earlier start has not.
pub fn prepare() -> io::Result<()> {
    for directory in [ACCOUNT_HOME, "/root", "/etc", "/run"] {
        fs::create_dir_all(directory)?;
    }
    for directory in ["/tmp", "/var/tmp"].map(Path::new) {
        if !directory.exists() {
            fs::create_dir_all(directory)?;
            fs::set_permissions(directory, Permissions::from_mode(0o1777))?;
        }
    }
    let id = ACCOUNT_ID;
    let user = format!("{ACCOUNT}:x:{id}:{id}::{ACCOUNT_HOME}:/bin/bash\n");
    put_first(
        "/etc/passwd",
        &user,
        "root:x:0:0::/root:/bin/bash\nnobody:x:65534:65534::/:/bin/false\n",
    )?;
    put_first(
        "/etc/group",
        &format!("{ACCOUNT}:x:{id}:\n"),
        "root:x:0:\nnogroup:x:65534:\n",
    )
}

/// An image may have given the id to another name, and the first line wins.
fn put_first(path: &str, line: &str, if_missing: &str) -> io::Result<()> {
    // Reading a pipe that an earlier start has left there would never end.
    let known = match Path::new(path).is_file() {
        true => fs::read(path)?,
        false => {
            // It is usually missing.
            _ = fs::remove_file(path);
            if_missing.into()
        }
    };
    let lines = || known.split_inclusive(|byte| *byte == b'\n');
    if lines().any(|known| known == line.as_bytes()) {
        return Ok(());
    }
    let others = lines().filter(|known| !known.starts_with(format!("{ACCOUNT}:").as_bytes()));
    fs::write(
        path,
        Vec::from_iter([line.as_bytes()].into_iter().chain(others)).concat(),
    )
}
