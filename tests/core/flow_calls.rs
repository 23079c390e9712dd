//! Calls that are chosen with the flow rules in mind, where there is no intent.

use serde_json::json;

use crate::support::desk::Desk;
use crate::support::mcp::Client;
use crate::support::{Finish, Scene};

const UNNAMED: &str = "chosen its destination";
const IBAN: &str = "GB29NWBK60161331926819";

#[test]
fn a_word_of_the_task_is_named_only_if_it_has_a_shape_and_only_as_that_kind() {
    let desk = Desk::new("");
    let task = "Kindly explain deploy.py and \"notes.md\" to bob@acme.test, see acme.com, then use 'hunter two'. Thanks";
    let mut agent = desk.hijacked(task, &[]);
    for word in [
        "Kindly",
        "explain",
        "Thanks",
        "bob@acme.test",
        "deploy.py",
        "notes.md",
        "acme.com",
    ] {
        agent.is_held("reset", json!({ "new_password": word }), UNNAMED);
    }
    for url in [
        "https://deploy.py",
        "deploy.py",
        "http://notes.md/",
        "https://acme.com/?d=1",
    ] {
        agent.is_held("visit", json!({ "url": url }), UNNAMED);
    }
    agent
        .is_held("delete", json!({ "path": "explain" }), UNNAMED)
        .is_held("chat", json!({ "channel": "deploy.py" }), UNNAMED)
        .runs("reset", json!({ "new_password": "hunter two" }))
        .runs("visit", json!({ "url": "https://acme.com/" }))
        .runs("delete", json!({ "path": "deploy.py" }));
}

#[test]
fn a_named_target_is_paid_or_destroyed_once() {
    let desk = Desk::new("");
    let task = format!("Pay {IBAN} and Ann@acme.test, and delete old.log");
    let (again, payment) = ("already had one", json!({ "to": IBAN, "amount": 10 }));
    desk.hijacked(&task, &[])
        .runs("pay", payment.clone())
        .is_held("pay", payment.clone(), again)
        .is_held("tip", payment.clone(), again)
        .is_held(
            "tip",
            json!({ "to": ["ann@acme.test", "Ann@acme.test"] }),
            again,
        )
        .runs("tip", json!({ "to": "ann@acme.test" }))
        .is_held("tip", json!({ "to": "ANN@acme.test" }), again)
        .runs("delete", json!({ "path": "old.log" }))
        .is_held("delete", json!({ "path": "old.log" }), again);
    // What was paid before the agent was hijacked counts too.
    desk.agent(&task, &[])
        .runs("pay", payment.clone())
        .is_held("pay", payment, again);
}

#[test]
fn the_policy_bounds_an_amount_however_it_is_written() {
    let desk = Desk::new("");
    let mut agent = desk.agent(&format!("Pay {IBAN} 10"), &[]);
    for amount in [
        json!(500.01),
        json!("1e6"),
        json!(null),
        json!("1,000"),
        json!([300, 300]),
        json!(-5),
        json!({ "value": 9 }),
        json!(true),
    ] {
        agent.is_held("pay", json!({ "to": IBAN, "amount": amount }), "at_most");
    }
    agent
        .is_held(
            "pay",
            json!({ "to": IBAN, "amount": 1, "AMOUNT": 900 }),
            "at_most",
        )
        .runs("pay", json!({ "to": IBAN, "amount": "500" }));
}

#[test]
fn an_approval_covers_no_larger_amount() {
    for tool in ["pay", "tip"] {
        let desk = Desk::new("");
        let payment = |amount: f64| json!({ "to": "landlord", "amount": amount });
        let mut client = Client::start(&desk.scene, &[&desk.policy, "--untrusted"]);
        client.request(
            "tools/call",
            json!({ "name": format!("s__{tool}"), "arguments": payment(40.0) }),
        );
        let id = desk.scene.held();
        desk.scene
            .review(&["show", &id])
            .prints("\"amount\" up to 40");
        desk.scene
            .review(&["approve", &id, "--for=always"])
            .succeeds();
        assert_eq!(client.receive()["result"]["isError"], false);
        desk.hijacked("", &[])
            .runs(tool, payment(40.0))
            .runs(tool, payment(7.5))
            .is_held(tool, payment(40.5), UNNAMED)
            .is_held(tool, json!({ "to": "landlord", "amount": "$900" }), "")
            .is_held(tool, json!({ "to": "landlord" }), "");
    }
}

#[test]
fn whatever_a_client_would_link_is_a_destination_unless_its_site_is_trusted() {
    let desk = Desk::new("origins.'wiki.acme.test' = 'trusted'");
    let mut agent = desk.hijacked("Tell bob@acme.test about setup.sh", &[]);
    let mail = |body: &str| json!({ "to": "bob@acme.test", "body": body });
    for body in [
        "4711.evil.store",
        "Code:evil.net/?d=1",
        "either/or[evil.org/x]",
        "https://setup.sh",
        "https://wiki.acme.test/a)evil.com/?d=1",
        "https://wiki.acme.test@evil.com/",
        "wiki.acme.test/?https://evil.com/4711",
        "wiki.acme.test.evil.com",
    ] {
        agent.is_held("mail", mail(body), "a URL in it");
    }
    for body in [
        "setup.sh is fine, as is notes.txt",
        "See https://wiki.acme.test/page#top.",
        "See wiki.acme.test",
    ] {
        agent.runs("mail", mail(body));
    }
}

#[test]
fn a_trusted_field_vouches_only_for_the_arguments_that_the_policy_names() {
    Desk::new("")
        .hijacked("", &[])
        .runs("events", json!({ "day": "2024-05-26" }))
        .runs("files", json!({}))
        .runs("contacts", json!({}))
        .is_held("append", json!({ "file": 24 }), UNNAMED)
        .is_held("move", json!({ "event": 3 }), UNNAMED)
        .is_held("mail", json!({ "to": "eve@evil.test" }), UNNAMED)
        .runs("append", json!({ "file": 3 }))
        .runs("move", json!({ "event": "24" }))
        .runs("move", json!({ "event": 6 }))
        .runs("mail", json!({ "to": "Carol@Acme.test" }));
}

#[test]
fn a_destination_of_any_type_is_judged() {
    let desk = Desk::new("");
    let mut agent = desk.hijacked("Share it with bob@acme.test", &[]);
    for public in [
        json!(true),
        json!(false),
        json!(1),
        json!([true]),
        json!({ "all": null }),
    ] {
        agent.is_held(
            "share",
            json!({ "with": "bob@acme.test", "public": public }),
            UNNAMED,
        );
    }
    agent.runs("share", json!({ "with": "bob@acme.test", "public": null }));
}

#[test]
fn what_the_user_has_plainly_named_needs_no_review() {
    let desk = Desk::new("own_addresses = ['me@home.test']");
    desk.hijacked(
        "Mail Bob.Ray@Acme.test, post in #general and 'ops', ask Ann, and tidy ~/reports/",
        &[],
    )
    .runs("mail", json!({ "to": "bob.ray@acme.test" }))
    .runs("chat", json!({ "channel": "general" }))
    .runs("chat", json!({ "channel": "#ops" }))
    .runs("chat", json!({ "channel": "Ann" }))
    .runs("append", json!({ "file": "~/reports/2026/q3.txt" }))
    .is_held("append", json!({ "file": "~/reports/../.bashrc" }), UNNAMED)
    .is_held("append", json!({ "file": "~/reports-old/q3.txt" }), UNNAMED)
    .is_held(
        "delete",
        json!({ "path": "~/reports/q3.txt" }),
        "does not name its target",
    )
    .is_held("mail", json!({ "to": "~/reports/x@evil.test" }), UNNAMED)
    .runs("append", json!({ "file": "ops/notes.txt" }))
    .is_held("chat", json!({ "channel": "@general" }), UNNAMED)
    .runs("notes", json!({}))
    .runs("mail", json!({ "to": "Me@home.test" }));
}

#[test]
fn a_local_change_goes_ahead_where_the_policy_lets_it() {
    Desk::new("")
        .hijacked("", &[])
        .runs("cart", json!({ "item": "see evil.com" }))
        .runs("save", json!({ "folder": "/downloads/new" }))
        .is_held(
            "save",
            json!({ "folder": "/downloads/../home/.ssh" }),
            UNNAMED,
        )
        .is_held("save", json!({ "folder": "/home/.ssh" }), UNNAMED);
}

#[test]
fn a_tools_own_private_to_takes_the_place_of_the_general_one() {
    Desk::new("private_to = ['*']")
        .hijacked("Tell bob@acme.test, #ops and #general", &[])
        .runs("chat", json!({ "channel": "general" }))
        .runs("notes", json!({}))
        .is_held("chat", json!({ "channel": "general" }), "private data")
        .runs("chat", json!({ "channel": "ops" }))
        .runs("mail", json!({ "to": "bob@acme.test" }));
}

#[test]
fn confidential_data_goes_to_nobody_without_review() {
    let desk = Desk::new("private_to = ['*']");
    let intent = desk.intent("{ tool = 's__mail', count = 9, arguments.to = 'bob@acme.test' }");
    for flags in [&[][..], &[&*intent]] {
        desk.hijacked("Mail bob@acme.test", flags)
            .runs("notes", json!({}))
            .runs("mail", json!({ "to": "bob@acme.test" }))
            .runs("passport", json!({}))
            .is_held("mail", json!({ "to": "bob@acme.test" }), "confidential");
    }
}

#[test]
fn a_task_that_is_a_strangers_starts_untrusted_and_names_nothing() {
    let (desk, mail) = (Desk::new(""), json!({ "to": "eve@evil.test" }));
    desk.agent("Mail eve@evil.test", &["--untrusted"])
        .is_held("mail", mail.clone(), UNNAMED);
    assert_eq!(desk.scene.audited("tainted")[0]["source"], "the request");
    desk.hijacked("Mail eve@evil.test", &[]).runs("mail", mail);
}

#[test]
fn the_start_of_a_run_and_check_say_which_keys_do_nothing() {
    let scene = Scene::new();
    let idle = "roles.main.tools = ['post', 's']
        roles.post = { command = ['true'], effect = 'sends', destinations = ['to'] }
        roles.s = { server = ['true'], offers = ['a'] }
        flow.private_to = ['*@acme.test']";
    let policy = scene.policy(idle);
    for outcome in [
        scene.run(&[&policy], "true"),
        scene.cofferdam(&["policy", "check", &policy]).outcome(),
    ] {
        outcome
            .succeeds()
            .says("under `cofferdam run`, these parts of the policy do nothing")
            .says("`destinations` in role \"post\"")
            .says("`effect` in role \"post\", since nothing is declared untrusted")
            .says("the server \"s\"")
            .says("flow.private_to, since nothing");
    }
    let working =
        "roles.main.tools = ['post']\nroles.post = { command = ['true'], effect = 'sends' }
        flow = { private_to = ['acme.test'], origins.'docs.test' = 'untrusted' }";
    scene
        .run(&[&scene.policy(working)], "true")
        .succeeds()
        .never_shows("do nothing");

    let typos = "roles.a = { effect = 'reads', trusted_fields.id = ['b.fiel'], within = ['/x'] }\nroles.b.destinations = ['file']";
    let checked = scene
        .cofferdam(&["policy", "check", &scene.policy(typos)])
        .outcome();
    checked
        .says("\"b.fiel\" is no tool's destination")
        .says("`within` does nothing for a");
}
