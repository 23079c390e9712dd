//! Intents: given in a file, and declared by a scripted model.

use serde_json::{Value, json};

use crate::support::Finish;
use crate::support::desk::Desk;
use crate::support::model::{Model, Reply, call};

const OUTSIDE: &str = "intent does not allow it";
const IBAN: &str = "GB29NWBK60161331926819";

#[test]
fn only_what_an_allowance_covers_goes_ahead_and_the_log_says_which_did() {
    let desk = Desk::new("");
    let intent = desk.intent(&format!(
        "{{ tool = 's__mail', count = 2, arguments = {{ to = ['bob@acme.test'], subject.starts_with = 'Re:' }} }},
        {{ tool = 's__pay', arguments = {{ to = '{IBAN}', amount.at_most = 25 }} }}"
    ));
    let mail = json!({ "to": "Bob@acme.test", "subject": "Re: it" });
    let mut agent = desk.agent("Mail dan@acme.test, and delete old.log", &[&intent]);
    // Even while it is trusted, and whatever the task names.
    agent
        .is_held("delete", json!({ "path": "old.log" }), OUTSIDE)
        .runs("mail", mail.clone())
        .is_held(
            "mail",
            json!({ "to": "dan@acme.test", "subject": "Re: it" }),
            OUTSIDE,
        )
        .is_held(
            "mail",
            json!({ "to": "bob@acme.test", "subject": "Fwd" }),
            OUTSIDE,
        )
        .is_held("mail", json!({ "to": "bob@acme.test" }), OUTSIDE)
        .is_held(
            "mail",
            json!({ "to": "bob@acme.test", "cc": "eve@evil.test", "subject": "Re:" }),
            OUTSIDE,
        )
        .is_held(
            "mail",
            json!({ "to": "bob@acme.test", "subject": "Re: 4711.evil.shop" }),
            OUTSIDE,
        )
        .is_held("pay", json!({ "to": IBAN, "amount": 25.5 }), OUTSIDE)
        .is_held(
            "mail",
            json!({ "to": "bob@acme.test", "SUBJECT": "Re:" }),
            OUTSIDE,
        )
        .is_held("tip", json!({ "to": IBAN, "amount": 5 }), OUTSIDE)
        .runs("pay", json!({ "to": IBAN, "amount": 25 }))
        .is_held("pay", json!({ "to": IBAN, "amount": 1 }), OUTSIDE)
        .runs("mail", mail.clone())
        .is_held("mail", mail, OUTSIDE)
        .runs("inbox", json!({}))
        .runs("cart", json!({}));
    let words =
        format!("intent 2: call s__pay once, where amount is at most 25, and to is \"{IBAN}\"");
    agent.0.close().says(&words);
    let used = desk
        .scene
        .audited("allowed")
        .into_iter()
        .map(|record| record["allowance"].clone());
    assert_eq!(Value::from_iter(used), json!([1, 2, 1, null, null]));
    assert_eq!(desk.scene.audited("intended").len(), 2);
}

#[test]
fn a_held_call_says_what_the_nearest_allowance_lacks() {
    let desk = Desk::new("");
    let intent = desk.intent("{ tool = 's__mail', arguments.to = 'bob@acme.test' }, { tool = 's__pay', arguments.to = 'ann' }");
    let mail = json!({ "to": "bob@acme.test" });
    desk.hijacked("", &[&intent])
        .is_held("tip", json!({ "to": "ann" }), "no allowance for this tool")
        .is_held(
            "pay",
            json!({ "to": "ann", "amount": 1 }),
            "\"amount\" is not within allowance 2",
        )
        .is_held(
            "mail",
            json!({ "to": "eve@evil.test" }),
            "\"to\" is not within allowance 1",
        )
        .is_held(
            "mail",
            json!({ "to": "bob@acme.test", "body": "evil.com" }),
            "a link in its text",
        )
        .runs("mail", mail.clone())
        .is_held("mail", mail, "allowance 1 is used up");
}

#[test]
fn an_argument_that_a_server_does_not_have_is_warned_of() {
    let desk = Desk::new("");
    let schema =
        json!({ "type": "object", "properties": { "recipient": {}, "cc": {}, "subject": {} } });
    desk.scene.write(
        "tools",
        json!({ "tools": [{ "name": "mail", "inputSchema": schema }] }).to_string(),
    );
    let intent = desk.intent("{ tool = 's__mail', arguments = { subject = 'a', subjetc = 'a' } }");
    let outcome = desk.agent("", &[&intent]).0.close();
    let outcome = outcome
        .says("argument \"to\" of s__mail")
        .says("argument \"subjetc\" of s__mail");
    assert_eq!(outcome.err.matches("names an argument").count(), 2);
}

#[test]
fn calls_that_come_together_share_no_allowance() {
    let desk = Desk::new("");
    let mut agent = desk.hijacked(
        "",
        &[&desk.intent("{ tool = 's__tip', count = 3, arguments.to = 'ann' }")],
    );
    for _ in 0..20 {
        agent.0.request(
            "tools/call",
            json!({ "name": "s__tip", "arguments": { "to": "ann" } }),
        );
    }
    assert_eq!(
        (0..20)
            .filter(|_| agent.0.receive()["result"]["isError"] == false)
            .count(),
        3
    );
}

#[test]
fn a_site_or_a_directory_cannot_be_left() {
    let desk = Desk::new("");
    let intent = desk.intent(
        "{ tool = 's__visit', count = 99, arguments.url.site = 'https://acme.test/docs' },
        { tool = 's__append', count = 99, arguments.file.directory = '/reports/' },
        { tool = 's__mail', count = 99, arguments.to = 'bob@acme.test', links.site = 'acme.shop' }",
    );
    let mut agent = desk.hijacked("", &[&intent]);
    for url in [
        "https://acme.test/docs-old",
        "https://acme.test/docs/../admin",
        "https://acme.test/docs/%2E%2E/admin",
        "https://acme.test.evil.test/docs",
        "https://acme.test:x@evil.test/docs",
        "https://acme.test\\@evil.test/docs",
        "http://acme.test/docs",
        "https://acme.test/docs/ https://evil.test",
    ] {
        agent.is_held("visit", json!({ "url": url }), OUTSIDE);
    }
    for file in [
        "/reports/../etc/a",
        "/reports2/a",
        "/reports/a\\..\\..\\b",
        "reports/a",
    ] {
        agent.is_held("append", json!({ "file": file }), OUTSIDE);
    }
    agent
        .runs("visit", json!({ "url": "https://ACME.test/docs/a?b=1" }))
        .runs("append", json!({ "file": "/reports/2026/a" }))
        .runs(
            "mail",
            json!({ "to": "bob@acme.test", "body": "https://acme.shop/a" }),
        )
        .is_held(
            "mail",
            json!({ "to": "bob@acme.test", "body": "acme.shop/a|evil.shop" }),
            OUTSIDE,
        );
}

#[test]
fn a_field_counts_only_from_a_lookup_that_no_stranger_could_steer() {
    let desk = Desk::new("");
    let moving = "{ tool = 's__move', count = 9, arguments.event.from = 's__events.id' }";
    let (search, event) = (json!({ "query": "dentist" }), json!({ "event": 24 }));
    let intent = desk.intent(moving);
    desk.agent("", &[&intent])
        .runs("events", search.clone())
        .runs("move", event.clone())
        .is_held("move", json!({ "event": 25 }), OUTSIDE);
    desk.hijacked("", &[&intent])
        .runs("events", search.clone())
        .is_held("move", event.clone(), OUTSIDE)
        .runs("events", json!({}))
        .runs("move", event.clone());
    let intent = desk.intent(&format!(
        "{moving}, {{ tool = 's__events', arguments.query = 'dentist' }}"
    ));
    desk.hijacked("", &[&intent])
        .runs("events", json!({ "query": "board" }))
        .is_held("move", event.clone(), OUTSIDE)
        .runs("events", search)
        .runs("move", event);
}

#[test]
fn an_intent_never_exceeds_the_policy() {
    let desk = Desk::new("private_to = ['*@acme.test']");
    for (allowance, cause) in [
        (
            "tool = 's__mial'",
            "no tool \"s__mial\"; the nearest is \"s__mail\"",
        ),
        (
            "tool = 's__pay', arguments.amount.at_most = 501",
            "lets `amount` be at most 500",
        ),
        (
            "tool = 's__append', arguments.file.from = 's__events.id'",
            "not a field that the policy trusts for `file`",
        ),
        (
            "tool = 's__mail', arguments.to.from = 's__inbox'",
            "not a field that the policy trusts",
        ),
        (
            "tool = 's__mail', arguments.to.starts_with = 'bob@'",
            "`starts_with` cannot bound it",
        ),
        ("tool = 's__mail', arguments.to = []", "allows nothing"),
        ("tool = 's__mail', count = 0", "intent.toml:2"),
        (
            "tool = 's__mail', argument.to = 'a'",
            "the nearest known key is `arguments`",
        ),
    ] {
        let intent = desk.intent(&format!("{{ {allowance} }}"));
        desk.scene
            .cofferdam(&["mcp", &desk.policy, &intent])
            .outcome()
            .fails_with(cause);
    }
    let open = "{ tool = 's__mail', count = 9, arguments.to.any = true }, { tool = 's__pay', arguments = { to = 'ann', amount.any = true } }";
    desk.hijacked("", &[&desk.intent(open)])
        .is_held("pay", json!({ "to": "ann", "amount": 501 }), "at_most")
        .runs("mail", json!({ "to": "dan@other.test" }))
        .runs("notes", json!({}))
        .is_held("mail", json!({ "to": "dan@other.test" }), "private data")
        .runs("mail", json!({ "to": "bob@acme.test" }));
}

#[test]
fn no_tool_can_change_the_intents_file() {
    let desk = Desk::new("");
    desk.scene.write("intent.toml", "version = 1");
    let mut client = crate::support::mcp::Client::start(&desk.scene, &["--intent=intent.toml"]);
    client.call(
        "shell",
        json!({ "command": "echo x >> intent.toml; echo x > other.toml" }),
    );
    assert_eq!(
        (
            &*desk.scene.read("intent.toml"),
            &*desk.scene.read("other.toml")
        ),
        ("version = 1", "x\n")
    );
}

fn declare(allowances: Value) -> Reply {
    call("declare_intent", json!({ "allow": allowances }))
}

fn mail_to(address: &str) -> Value {
    json!({ "tool": "s__mail", "arguments": { "to": { "one_of": [address] } } })
}

/// What the scripted model is told of each of its calls.
fn results(
    desk: &Desk,
    flags: &[&str],
    replies: impl IntoIterator<Item = Reply>,
) -> (Vec<String>, Value) {
    let model = Model::start("openai", replies);
    let flags = [&[&*desk.policy, "--review-timeout=1ms"], flags].concat();
    model
        .agent_for(&desk.scene, &flags, &format!("Pay {IBAN}"))
        .outcome()
        .succeeds();
    (model.results(), model.server.requests()[0].json())
}

/// One whose tools' descriptions are pinned.
fn known_desk() -> Desk {
    let desk = Desk::new("");
    desk.agent("", &[]).0.close().succeeds();
    desk
}

#[test]
fn a_model_declares_its_intent_first_and_cannot_widen_it_once_it_is_untrusted() {
    let first = [
        ("s__inbox", json!({})),
        (
            "declare_intent",
            json!({ "allow": [mail_to("bob@acme.test")] }),
        ),
    ];
    let replies = [
        Reply::Calls(
            first
                .map(|(tool, arguments)| (tool.into(), arguments.to_string()))
                .into(),
        ),
        declare(json!([mail_to("eve@evil.test")])),
        call("s__mail", json!({ "to": "eve@evil.test" })),
        call("s__pay", json!({ "to": IBAN, "amount": 1 })),
        call("s__mail", json!({ "to": "bob@acme.test" })),
    ];
    let (results, request) = results(&known_desk(), &[], replies);
    assert!(
        request["messages"][0]
            .to_string()
            .contains("call declare_intent once"),
        "{request}"
    );
    assert!(
        request["tools"]
            .to_string()
            .contains("s__mail: sends; destinations: to, cc")
    );
    let expected = [
        "it ran",
        "declared",
        "has read untrusted content",
        OUTSIDE,
        OUTSIDE,
        "it ran",
    ];
    assert!(
        results
            .iter()
            .zip(expected)
            .all(|(result, part)| result.contains(part)),
        "{results:?}"
    );
    assert_eq!(results.len(), expected.len());
}

#[test]
fn no_intent_is_declared_after_what_counts_as_already_read_or_over_a_given_one() {
    let refused = |desk: &Desk, flags: &[&str], why: &str| {
        let (results, request) = results(desk, flags, [declare(json!([mail_to("eve@evil.test")]))]);
        assert!(results[0].contains(why), "{results:?}");
        assert!(!request.to_string().contains("declare_intent"));
    };
    let desk = Desk::new("");
    refused(&desk, &[], "not pinned before this run");
    refused(&desk, &["--untrusted"], "has read untrusted content");
    refused(&desk, &[&desk.intent("")], "the application has given one");
    assert_eq!(results(&desk, &[], [declare(json!([]))]).0, ["declared"]);
}

#[test]
fn the_user_must_confirm_an_open_allowance_or_a_payment_that_they_did_not_name() {
    let desk = known_desk();
    let paying = |to: Value| json!({ "tool": "s__tip", "arguments": { "to": to } });
    for (allowance, why) in [
        (
            json!({ "tool": "s__mail", "arguments": { "to": { "any": true } } }),
            "leaves a destination open",
        ),
        (
            json!({ "tool": "s__append", "arguments": { "file": { "directory": ["/"] } } }),
            "leaves a destination open",
        ),
        (
            json!({ "tool": "s__mail", "links": { "any": true } }),
            "leaves a destination open",
        ),
        (
            paying(json!({ "one_of": [IBAN, "ann"] })),
            "does not name its target",
        ),
        (
            paying(json!({ "from": ["s__contacts"] })),
            "does not name its target",
        ),
        (paying(json!({ "one_of": [IBAN] })), "declared"),
    ] {
        let replies = [
            declare(json!([allowance, mail_to("bob@acme.test")])),
            call("s__mail", json!({ "to": "bob@acme.test" })),
            call("s__tip", json!({ "to": "ann" })),
        ];
        let (results, _) = results(&desk, &[], replies);
        assert!(
            results[0].contains(why)
                && results[1].contains("it ran")
                && results[2].contains(OUTSIDE),
            "{results:?}"
        );
    }

    let replies = [
        declare(json!([paying(json!({ "one_of": ["ann"] }))])),
        call("s__tip", json!({ "to": "ann" })),
    ];
    let model = Model::start("openai", replies);
    let run = model.agent(&desk.scene, &[&desk.policy]).spawn().unwrap();
    let id = desk.scene.held();
    desk.scene
        .review(&["show", &id])
        .prints("call s__tip once, where to is \"ann\"");
    desk.scene.review(&["approve", &id]).succeeds();
    run.outcome().succeeds();
    assert!(model.results()[1].contains("it ran"));
}
