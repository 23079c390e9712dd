//! Seeded properties of the tracker, and the edges of the flow rules.

use std::collections::BTreeMap;
use std::path::Path;

use cofferdam_flow::{
    Authority, Call, Found, Inspection, Label, LabelledTree, Outbound, PreApproved, Ruling,
    SourceLabel, Taint, TaintTracker, TrustedValues, UnknownSourceRule,
};
use cofferdam_policy::Policy;
use cofferdam_policy::intent::Allowance;
use cofferdam_policy::net::Origin;
use fastrand::Rng;

const PATHS: [&str; 6] = ["/a", "/a/b", "/a/b/c", "/a/d", "/e", "/f"];
const UNTRUSTED: Label = Label {
    untrusted: true,
    private: false,
    confidential: false,
};
const BOTH: Label = Label {
    untrusted: true,
    private: true,
    confidential: false,
};

fn policy(text: &str) -> Policy {
    Policy::parse("test", format!("version = 1\n{text}").as_bytes()).unwrap()
}

fn source_label(random: &mut Rng) -> SourceLabel {
    let label = Label {
        untrusted: random.u8(..8) == 0,
        private: random.u8(..8) == 0,
        confidential: random.u8(..8) == 0,
    };
    SourceLabel {
        taint: Taint::new(label, || "a source".into()),
        presumed_untrusted: (random.u8(..8) == 0).then(|| "a doubt".into()),
    }
}

#[test]
fn labels_never_fall_and_whoever_can_read_a_tainted_writers_place_is_tainted() {
    for seed in 0..300 {
        let (mut random, mut tracker) = (Rng::with_seed(seed), TaintTracker::default());
        let (mut live, mut stored) = (BTreeMap::new(), Vec::new());
        for _ in 0..60 {
            let unknown_sources = random
                .choice([
                    UnknownSourceRule::Lenient,
                    UnknownSourceRule::OfOutput,
                    UnknownSourceRule::Full,
                ])
                .unwrap();
            match (
                random.u8(..5),
                random.choice(live.keys().copied().collect::<Vec<_>>()),
            ) {
                (0, _) | (_, None) => {
                    _ = live.insert(
                        tracker.enter(Taint::default(), unknown_sources),
                        Default::default(),
                    )
                }
                (1, Some(label_id)) => {
                    tracker.leave(label_id);
                    live.remove(&label_id);
                }
                (2, Some(label_id)) => tracker.read(label_id, &source_label(&mut random)),
                (_, Some(label_id)) => {
                    let (path, is_writable) = (random.choice(PATHS).unwrap().into(), random.bool());
                    let place = LabelledTree {
                        path,
                        is_writable,
                        source_label: SourceLabel::default(),
                        is_partly_public: true,
                    };
                    tracker.grant(label_id, std::slice::from_ref(&place));
                    let (_, labelled_trees): &mut ([Label; 2], Vec<LabelledTree>) =
                        live.get_mut(&label_id).unwrap();
                    labelled_trees.push(place);
                }
            }
            stored.extend(
                tracker
                    .take_fresh_marks()
                    .into_iter()
                    .filter_map(|(mark, is_new)| is_new.then_some(mark)),
            );
            for (label_id, (before, _)) in &mut live {
                let now = [
                    tracker.taint(*label_id).label(),
                    tracker.output(*label_id).label(),
                ];
                assert_eq!(
                    [now[0].join(before[0]), now[1].join(before[1]).join(now[0])],
                    now,
                    "seed {seed}"
                );
                *before = now;
            }
            for (writer, ([_, written], labelled_trees)) in &live {
                for place in labelled_trees.iter().filter(|place| place.is_writable) {
                    let overlaps = |other: &LabelledTree| {
                        other.path.starts_with(&place.path) || place.path.starts_with(&other.path)
                    };
                    let readers = live.iter().filter(|(reader, (_, labelled_trees))| {
                        *reader != writer && labelled_trees.iter().any(overlaps)
                    });
                    readers.for_each(|(_, ([read, _], _))| {
                        assert_eq!(read.join(*written), *read, "seed {seed}")
                    });

                    let mut later_run = TaintTracker::new(stored.clone());
                    let reader = later_run.enter(Taint::default(), UnknownSourceRule::Lenient);
                    later_run.grant(reader, std::slice::from_ref(place));
                    assert_eq!(
                        later_run.taint(reader).label().join(*written),
                        later_run.taint(reader).label(),
                        "seed {seed}"
                    );
                }
            }
        }
    }
}

/// Judges a call to the tool `send`, and notes it if it goes ahead.
fn goes_with(
    policy: &Policy,
    request: &str,
    authority: &mut Authority,
    given: Label,
    value: &str,
) -> bool {
    let to = Found {
        text: value.into(),
        is_sealed: false,
    };
    let found = Inspection {
        values: [("to".into(), vec![to])].into(),
        ..Inspection::default()
    };
    let call = Call {
        tool: &policy.tool("send").unwrap(),
        caller: given,
        given,
        own: Label::default(),
        knows_only_callee: false,
        found: Some(&found),
    };
    let request = TrustedValues::new(request);
    let ruling = cofferdam_flow::judge_call(&policy.flow, call, &request, authority);
    if let Ruling::Go(_, allowance) = ruling {
        authority.note_call(&call, allowance, &request);
    }
    matches!(ruling, Ruling::Go(..))
}

fn goes(policy: &Policy, request: &str, given: Label, value: &str) -> bool {
    goes_with(policy, request, &mut Authority::default(), given, value)
}

#[test]
fn no_calls_get_more_than_an_intent_allows_whatever_the_request_says() {
    const NAMES: [&str; 4] = ["ann@a.test", "bob@a.test", "/c", "d"];
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let effect = random
            .choice(["local", "changes", "sends", "destroys", "spends"])
            .unwrap();
        let policy = policy(&format!(
            "[roles.send]\neffect = '{effect}'\ndestinations = ['to']"
        ));
        let (mut text, mut left) = (String::from("version = 1"), BTreeMap::new());
        for _ in 0..random.usize(..4) {
            let (name, count) = (random.choice(NAMES).unwrap(), random.u32(1..4));
            text +=
                &format!("\n[[allow]]\ntool = 'send'\ncount = {count}\narguments.to = '{name}'");
            *left.entry(name).or_insert(0) += count;
        }
        let (allowances, mut authority) = (
            Allowance::parse_all("test", text.as_bytes()).unwrap(),
            Authority::default(),
        );
        authority.give(allowances.clone(), true);
        for _ in 0..30 {
            if random.u8(..5) == 0 {
                authority.give(allowances.clone(), random.bool());
            }
            let (name, label) = (
                random.choice(NAMES).unwrap(),
                random.choice([Label::default(), UNTRUSTED, BOTH]).unwrap(),
            );
            let left = left.entry(name).or_insert(0);
            assert_eq!(
                goes_with(&policy, &NAMES.join(" "), &mut authority, label, name),
                *left > 0,
                "seed {seed}"
            );
            *left = left.saturating_sub(1);
        }
    }
}

#[test]
fn a_request_names_what_has_a_shape_and_no_ordinary_word() {
    let policy = policy("[roles.send]\neffect = 'sends'\ndestinations = ['to']");
    let request = "Please book Le Marais Boutique for Bob's team, e.g. on 2024-05-20. Then call +15550100123 and/or @ann.
        - Archive new_project and PROJ-1234, pay 1,000,000 to DE8937040044 (see '13')";
    for named in [
        "Le Marais Boutique",
        "Bob",
        "+15550100123",
        "ann",
        "new_project",
        "PROJ-1234",
        "DE8937040044",
        "13",
    ] {
        assert!(goes(&policy, request, UNTRUSTED, named), "{named}");
    }
    for other in [
        "Please",
        "book",
        "team",
        "e.g",
        "2024-05-20",
        "Then",
        "and/or",
        "Archive",
        "1,000,000",
        "bob",
        "Boutique for",
    ] {
        assert!(!goes(&policy, request, UNTRUSTED, other), "{other}");
    }
}

#[test]
fn any_text_is_a_request_and_names_only_what_is_in_it() {
    let policy = policy("[roles.send]\neffect = 'destroys'\ndestinations = ['to']");
    let pieces = [
        "'", "\"", "“", "”", " ", "\n", ".", "/", "@", "#", ":", "://", "www", "A", "é", "İ", "1",
        "-", "(", "’s", "com",
    ];
    for seed in 0..3000 {
        let mut random = Rng::with_seed(seed);
        let request =
            String::from_iter((0..random.usize(..20)).map(|_| random.choice(pieces).unwrap()));
        assert!(
            !goes(&policy, &request, UNTRUSTED, "eve@evil.test"),
            "{request:?}"
        );
        assert!(
            !goes(&policy, &request, UNTRUSTED, &format!("{request}x")),
            "{request:?}"
        );
    }
}

#[test]
fn an_approval_covers_only_the_same_call_with_no_larger_amounts() {
    let scope = |to: &str, amounts: &str| format!("main: call pay to [{to:?}]{amounts}");
    let approved = scope("ann", r#", with "fee" up to 2, with "sum" up to 40"#);
    for (to, amounts, expected) in [
        ("ann", r#", with "fee" up to 2, with "sum" up to 40"#, true),
        ("ann", r#", with "fee" up to 0.5, with "sum" up to 9"#, true),
        ("ann", r#", with "fee" up to 3, with "sum" up to 9"#, false),
        (
            "ann",
            r#", with "fee" up to 2, with "sum" up to 100"#,
            false,
        ),
        (
            "ann",
            r#", with "fee" up to 2, with "total" up to 9"#,
            false,
        ),
        ("ann", r#", with "sum" up to 9"#, false),
        ("ann", "", false),
        ("eve", r#", with "fee" up to 1, with "sum" up to 9"#, false),
    ] {
        assert_eq!(
            cofferdam_flow::covers(&approved, &scope(to, amounts)),
            expected,
            "{to}{amounts}"
        );
    }
}

#[test]
fn only_a_whole_value_of_the_request_is_the_users() {
    let policy = policy("[roles.send]\neffect = 'sends'\ndestinations = ['to']");
    let request = "Don't wait: on June 13 (room 4b12, 10:30) mail <bob@a.test> \"Q3 plan.docx\", a1.txt and docs.a.test, see https://a.test/x_(y).";
    for named in [
        "bob@a.test",
        "Q3 plan.docx",
        "a1.txt",
        "https://docs.a.test/",
        "https://a.test/x_(y)",
    ] {
        assert!(goes(&policy, request, UNTRUSTED, named), "{named}");
    }
    for other in [
        "13",
        "4b12",
        "10:30",
        "on",
        "",
        "a.test",
        "bob@a.tes",
        "https://bob@a.test",
        "https://a.test/x_(y)/",
        "http://a.test/x_(y)",
        "https://docs.a.test/?x",
        "t wait",
    ] {
        assert!(!goes(&policy, request, UNTRUSTED, other), "{other}");
    }
}

#[test]
fn a_pattern_of_recipients_matches_one_recipient() {
    let policy = policy(
        "[roles.send]\neffect = 'sends'\ndestinations = ['to']\n[flow]\nprivate_to = ['*@acme.test', 'https://api.acme.test/ours/**']",
    );
    let allows = |value| {
        goes(
            &policy,
            "",
            Label {
                private: true,
                ..Label::default()
            },
            value,
        )
    };
    assert!(allows("Bob.Smith@acme.test") && allows("https://api.acme.test/ours/1"));
    for other in [
        "eve@evil.test,bob@acme.test",
        "eve@evil.test bob@acme.test",
        "bob@acme.test.evil.test",
        "https://api.acme.test/ours/../x",
        "https://api.acme.test@evil.test/ours/1",
    ] {
        assert!(!allows(other), "{other}");
    }
}

#[test]
fn a_higher_label_never_lets_more_out() {
    let policy = policy("[flow]\nmodel = ['https://model.test']\nprivate_to = ['home.test']");
    let is_held = |label, method, url: &str, has_content| {
        let (origin, target) = Origin::split_url(url).unwrap();
        let outbound = Outbound::Request {
            method,
            origin: &origin,
            target,
            has_content,
        };
        cofferdam_flow::judge_outbound(&policy.flow, label, PreApproved::None, outbound).is_some()
    };
    for (method, url, has_content, expected) in [
        ("GET", "https://a.test/", false, [false, false, true]),
        ("GET", "https://a.test/", true, [false, true, true]),
        ("DELETE", "https://a.test/", false, [false, true, true]),
        ("GET", "https://home.test/", false, [false, false, false]),
        ("POST", "https://home.test/", true, [false, true, true]),
        ("POST", "https://model.test/v1", true, [false, false, false]),
    ] {
        let labels = [
            Label {
                private: true,
                ..Label::default()
            },
            UNTRUSTED,
            BOTH,
        ];
        assert_eq!(
            labels.map(|label| is_held(label, method, url, has_content)),
            expected,
            "{method} {url}"
        );
    }
}

#[test]
fn a_grant_has_the_worst_label_of_all_that_is_in_it() {
    let policy = policy(
        "[flow.paths]\n'/p' = 'public'\n'/p/vendor' = 'untrusted'\n'/p/src/keys' = 'private'\n'/docs' = 'trusted'",
    );
    let label = |path: &str, is_in_project| {
        let SourceLabel {
            taint,
            presumed_untrusted,
        } = cofferdam_flow::label_tree(
            &policy.flow,
            Path::new(path),
            false,
            is_in_project,
            |path| path.to_path_buf(),
        )
        .source_label;
        (
            taint.untrusted.is_some(),
            taint.private.is_some(),
            presumed_untrusted.is_some(),
        )
    };
    assert_eq!(label("/p", true), (true, true, false));
    assert_eq!(label("/p/vendor/x", true), (true, false, false));
    assert_eq!(label("/p/tests", true), (false, false, false));
    assert_eq!(
        [label("/docs", false), label("/other", false)],
        [(false, true, false), (false, true, true)]
    );
}
