//! What must hold of a host, and of the rules that cover it.

use std::net::IpAddr;

use cofferdam_policy::net::{Host, NetRule, Origin};

pub fn check(origin: &Origin, rule: &str) {
    let host = &origin.host;
    assert_eq!(
        Origin::split_url(&origin.to_string()),
        Ok((origin.clone(), "")),
        "it does not read back"
    );
    assert_eq!(
        host.to_string().to_uppercase().parse().as_ref(),
        Ok(host),
        "case matters"
    );
    let own: NetRule = host
        .rule_for(origin.port)
        .parse()
        .expect("a host's own rule is not one");
    assert!(own.covers_origin(origin) && !own.is_any_host());

    if let Host::Name(name) = host {
        assert!(
            name.bytes()
                .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.'))
        );
        assert!(
            !name.split('.').all(is_number),
            "a resolver would take {name:?} for an address"
        );
    }
    if host.address().is_some_and(is_local) {
        assert!(
            !"*".parse::<NetRule>().unwrap().covers_host(host),
            "`*` covers {host}"
        );
    }
    if let (Ok(parsed), Some(rest)) = (rule.parse::<NetRule>(), rule.trim().strip_prefix("*.")) {
        let parent = rest
            .split([':', '/'])
            .next()
            .unwrap()
            .trim_end_matches('.')
            .to_lowercase();
        let (name, parent) = (host.to_string(), parent.split('.').collect::<Vec<_>>());
        let labels: Vec<&str> = name.split('.').collect();
        let is_beneath = labels.len() > parent.len() && labels.ends_with(&parent);
        assert_eq!(
            parsed.covers_host(host),
            is_beneath,
            "a wildcard stands for whole labels"
        );
    }
}

/// As inet_aton(3) reads one part.
fn is_number(label: &str) -> bool {
    let (digits, radix) = label
        .strip_prefix("0x")
        .map_or((label, 10), |digits| (digits, 16));
    digits.chars().all(|digit| digit.is_digit(radix))
}

/// By the standard library's tables, which are fewer than the policy's.
fn is_local(address: IpAddr) -> bool {
    let is_scoped = match address.to_canonical() {
        IpAddr::V4(v4) => {
            v4.is_private() || v4.is_link_local() || v4.is_broadcast() || v4.is_loopback()
        }
        IpAddr::V6(v6) => v6.is_unique_local() || v6.is_unicast_link_local() || v6.is_loopback(),
    };
    is_scoped || address.is_unspecified() || address.is_multicast()
}
