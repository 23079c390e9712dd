//! Seeded properties of the policy's parser and of its decisions.

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;

use cofferdam_policy::net::{Host, Origin, non_public_reason};
use cofferdam_policy::units::{parse_duration, parse_size, show_duration, show_size};
use cofferdam_policy::{ArgumentPattern, Glob, Limits, MAIN, PRESETS, Policy, SCHEMA};
use fastrand::Rng;

fn with_main(main: &str) -> Policy {
    Policy::parse(
        "test",
        format!("version = 1\n[roles.main]\n{main}").as_bytes(),
    )
    .unwrap()
}

fn join(random: &mut Rng, parts: &[&str], most: usize, separator: &str) -> String {
    (0..random.usize(1..=most))
        .map(|_| *random.choice(parts).unwrap())
        .collect::<Vec<_>>()
        .join(separator)
}

#[test]
fn a_damaged_policy_is_read_or_refused_by_name() {
    let mut random = Rng::with_seed(1);
    for _ in 0..4000 {
        let mut bytes = random.choice(PRESETS).unwrap().1.as_bytes().to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            match random.u8(..3) {
                0 => bytes[at] = random.u8(..),
                1 => bytes.insert(at, *random.choice(b"\"[]{}=.*,\n#'\\").unwrap()),
                _ => drop(bytes.drain(at..bytes.len().min(at + random.usize(..20)))),
            }
        }
        if let Err(error) = Policy::parse("damaged.toml", &bytes) {
            assert!(error.to_string().contains("damaged.toml"), "{error}");
        }
    }
}

#[test]
fn the_schema_and_the_parser_know_the_same_keys() {
    let schema: serde_json::Value = serde_json::from_str(SCHEMA).unwrap();
    let role = schema["$defs"]["role"]["properties"].as_object().unwrap();
    for key in role.keys() {
        let error = Policy::parse(
            "test",
            format!("version = 1\n[roles.x]\n{key} = [[1]]").as_bytes(),
        )
        .unwrap_err();
        assert!(!error.to_string().contains("unknown key"), "{error}");
    }
    let error = Policy::parse("test", b"version = 1\n[roles.x]\nzzzzzz = 1")
        .unwrap_err()
        .to_string();
    assert!(error.contains("unknown key"), "{error}");
}

#[test]
fn an_untrusted_policy_never_widens_the_default() {
    let lines = [
        "read = ['/etc', 'src']",
        "write = ['~', '.']",
        "net = ['a.test']",
        "ask = ['POST https://a.test/']",
        "publish = [80]",
        "env = ['TOKEN']",
        "nested = true",
        "home = 'kept'",
        "borrow = ['~/.ssh']",
        "tools = ['x']",
        "hide = ['*.a']",
        "limits = { processes = 99999 }",
    ];
    let (mut random, default) = (Rng::with_seed(2), Policy::preset("default").unwrap());
    for _ in 0..500 {
        let chosen: Vec<&str> = lines.into_iter().filter(|_| random.bool()).collect();
        let text = format!(
            "version = 1\n[roles.main]\n{}\n[roles.x]\ncommand = ['sh']",
            chosen.join("\n")
        );
        let found =
            cofferdam_policy::UntrustedPolicy::parse("test", text.as_bytes(), Default::default())
                .unwrap();
        let ceiling = Limits {
            processes: Some(100),
            ..Limits::default()
        };
        let is_inside = |path: &Path| !path.starts_with("/") && !path.starts_with("~");
        let (narrowed, _) = found.narrowed(&default, ceiling, |path| {
            is_inside(path).then(|| path.clone())
        });
        let main = &narrowed.roles[MAIN];
        assert!(
            narrowed.roles.len() == 1
                && !main.has_network()
                && !main.is_nested()
                && main.tools().is_empty()
        );
        assert!(
            main.grants.env.is_empty()
                && main.grants.borrow.is_empty()
                && main.limits.processes.is_none()
        );
        assert!(
            main.grants
                .read
                .iter()
                .chain(&main.grants.write)
                .all(|path| is_inside(path) && path.part_of.is_some())
        );
        assert_eq!(
            main.grants.hide.len(),
            chosen
                .iter()
                .filter(|line| line.starts_with("hide"))
                .count()
        );
    }
}

#[test]
fn a_wildcard_covers_exactly_the_names_beneath_it_and_an_empty_list_covers_none() {
    let (mut random, wild, empty) = (
        Rng::with_seed(3),
        with_main("net = ['*.ab.test']"),
        with_main("net = []"),
    );
    for _ in 0..3000 {
        let name = join(
            &mut random,
            &["ab", "AB", "xab", "a", "test", "test"],
            4,
            ".",
        );
        let host: Host = format!("{name}{}", if random.bool() { "." } else { "" })
            .parse()
            .unwrap();
        assert_eq!(
            wild.decide_name(MAIN, &host).is_ok(),
            name.to_lowercase().ends_with(".ab.test"),
            "{name}"
        );
        assert!(
            empty.decide_name(MAIN, &host).is_err()
                && empty.decide_connection(MAIN, &host, 443).is_err()
        );
    }
}

/// Where the most lenient server would take `path`.
fn as_served(path: &str) -> Vec<String> {
    let mut path = path.to_lowercase();
    for _ in 0..3 {
        path = path
            .replace("%25", "%")
            .replace("%2e", ".")
            .replace("%2f", "/")
            .replace("%5c", "/")
            .replace('\\', "/");
    }
    let mut segments = Vec::new();
    for segment in path
        .split('/')
        .filter_map(|segment| segment.split(';').next())
    {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            name => segments.push(name.to_owned()),
        }
    }
    segments
}

#[test]
fn no_spelling_of_a_path_leaves_a_rule_or_slips_past_an_ask() {
    let (mut random, origin) = (
        Rng::with_seed(4),
        Origin::split_url("https://a.test").unwrap().0,
    );
    let (narrow, asking) = (
        with_main("net = ['GET https://a.test/open/**']"),
        with_main("net = ['a.test']\nask = ['GET https://a.test/shut/**']"),
    );
    let mut allowed = 0;
    for _ in 0..20_000 {
        let parts = [
            "/", "/", "/", "open", "shut", "x", ".", "..", "%2e", "%2E%2e", "%2f", "%252e", "%5c",
            "\\", ";",
        ];
        let path = format!(
            "/{}{}",
            random.choice(["open/", ""]).unwrap(),
            join(&mut random, &parts, 6, "")
        );
        let first = as_served(&path).first().cloned().unwrap_or_default();
        if narrow.decide_request(MAIN, "GET", &origin, &path).is_ok() {
            assert_eq!(first, "open", "{path}");
            allowed += 1;
        }
        assert!(
            first != "shut"
                || asking
                    .decide_request(MAIN, "GET", &origin, &path)
                    .ok()
                    .is_none_or(|permit| permit.needs_review),
            "{path}"
        );
    }
    assert!(allowed > 1000);
}

#[test]
fn a_denials_remedy_allows_the_request() {
    let mut random = Rng::with_seed(5);
    for _ in 0..1000 {
        let url = format!(
            "{}/{}",
            random
                .choice(["https://a.test", "http://b.test:81", "http://[::1]:81"])
                .unwrap(),
            join(&mut random, &["a", "b.c", "@d"], 3, "/")
        );
        let ((origin, target), method) = (
            Origin::split_url(&url).unwrap(),
            random.choice(["GET", "PUT"]).unwrap(),
        );
        let denial = with_main("net = ['GET https://a.test/only']")
            .decide_request(MAIN, method, &origin, target)
            .unwrap_err();
        let (key, value) = denial.grant.unwrap();
        assert!(
            with_main(&format!("{key} = [{value:?}]"))
                .decide_request(MAIN, method, &origin, target)
                .is_ok(),
            "{value}"
        );
    }
}

#[test]
fn a_private_address_is_refused_in_every_wrapping() {
    let mut random = Rng::with_seed(6);
    let blocks = [
        ("0.0.0.0", 8),
        ("10.0.0.0", 8),
        ("100.64.0.0", 10),
        ("127.0.0.0", 8),
        ("169.254.0.0", 16),
        ("172.16.0.0", 12),
        ("192.168.0.0", 16),
        ("198.18.0.0", 15),
        ("224.0.0.0", 3),
    ];
    for _ in 0..3000 {
        let (start, prefix) = random.choice(blocks).unwrap();
        let bits = start.parse::<Ipv4Addr>().unwrap().to_bits() | random.u32(..) >> prefix;
        let wide = u128::from(bits);
        // Mapped, NAT64 and 6to4.
        let wrapped = [
            0xffff << 32 | wide,
            0x64_ff9b << 96 | wide,
            0x2002 << 112 | wide << 80,
        ]
        .map(|bits| IpAddr::from(Ipv6Addr::from_bits(bits)));
        for address in wrapped
            .into_iter()
            .chain([Ipv4Addr::from_bits(bits).into()])
        {
            assert!(non_public_reason(address).is_some(), "{address}");
        }
    }
    for (text, is_public) in [
        ("::1", false),
        ("::", false),
        ("fd00::1", false),
        ("fe80::1", false),
        ("172.32.0.1", true),
        ("2606:4700::1", true),
    ] {
        assert_eq!(
            non_public_reason(text.parse().unwrap()).is_none(),
            is_public,
            "{text}"
        );
    }
}

#[test]
fn any_public_host_covers_no_private_one() {
    let policy = with_main("net = ['GET https://*/**']");
    for (host, is_allowed) in [
        ("a.test", true),
        ("localhost", false),
        ("127.0.0.1", false),
        ("[::1]", false),
        ("169.254.169.254", false),
    ] {
        assert_eq!(
            policy
                .decide_connection(MAIN, &host.parse().unwrap(), 443)
                .is_ok(),
            is_allowed,
            "{host}"
        );
    }
}

#[test]
fn a_glob_without_a_slash_matches_by_name_at_any_depth() {
    let (mut random, glob) = (Rng::with_seed(7), "*.{pem,key}".parse::<Glob>().unwrap());
    for _ in 0..2000 {
        let path = format!(
            "/{}",
            join(
                &mut random,
                &["a.pem", ".key", "pem", "b.pemx", "é"],
                5,
                "/"
            )
        );
        assert_eq!(
            glob.matches(path.as_ref()),
            path.ends_with(".pem") || path.ends_with(".key"),
            "{path}"
        );
    }
}

#[test]
fn a_star_never_takes_an_option_or_a_second_argument() {
    let (mut random, pattern) = (
        Rng::with_seed(8),
        "push * main".parse::<ArgumentPattern>().unwrap(),
    );
    for _ in 0..3000 {
        let line = join(&mut random, &["push", "main", "origin", "--exec=x"], 4, " ");
        let words: Vec<&str> = line.split(' ').collect();
        let expected = matches!(words[..], ["push", remote, "main"] if !remote.starts_with('-'));
        assert_eq!(
            pattern.matches(&words.iter().map(OsString::from).collect::<Vec<_>>()),
            expected,
            "{line}"
        );
    }
}

#[test]
fn sizes_and_durations_read_as_people_write_them_and_as_they_are_shown() {
    for text in ["10MB", "10 MB", "10mb", " 10000 kB ", "0.01GB"] {
        assert_eq!(parse_size(text), Ok(10_000_000), "{text}");
    }
    assert!(
        ["", "MB", "-1MB", "1e99GB", "10 parsecs"]
            .iter()
            .all(|text| parse_size(text).is_err() && parse_duration(text).is_err())
    );
    let mut random = Rng::with_seed(9);
    for _ in 0..2000 {
        let (size, time) = (
            random.u64(1..1000) << (10 * random.u8(..4)),
            std::time::Duration::from_secs(random.u64(1..100_000)),
        );
        assert_eq!(
            (
                parse_size(&show_size(size)),
                parse_duration(&show_duration(time))
            ),
            (Ok(size), Ok(time))
        );
    }
}
