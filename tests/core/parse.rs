//! `cofferdam parse`, and the host's side of the Wasm boundary. The parsers have tests of their own.

use serde_json::Value;

use crate::support::component::{GROW, RECURSE, TRAP, parser};
use crate::support::{Finish, Outcome, Scene};

/// One white pixel, with a comment.
pub const GIF: &[u8] =
    b"GIF89a\x01\0\x01\0\x80\0\0\xff\xff\xff\0\0\0!\xfe\x08metadata\0,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";

const PAGE: &str = "<!doctype html><title>T</title><h1>Head</h1><p hidden>unseen</p><a href='https://a.test/'>link</a>";

fn with_component(scene: &Scene, component: Vec<u8>) -> Outcome {
    scene.write("own.wasm", component);
    scene.write("input", "text");
    scene
        .cofferdam(&["parse", "input", "--component=own.wasm"])
        .outcome()
}

#[test]
fn the_format_is_told_from_the_content_whatever_the_name() {
    let scene = Scene::new().with_parsers();
    for name in ["page.html", "PAGE.HTM", "page.csv", "page"] {
        scene.write(name, PAGE);
        scene
            .cofferdam(&["parse", name])
            .outcome()
            .succeeds()
            .prints("# Head")
            .never_shows("unseen");
    }
    let input = std::fs::File::open(scene.project.join("page")).unwrap();
    let json: Value = serde_json::from_str(
        &scene
            .cofferdam(&["parse", "-", "--json"])
            .stdin(input)
            .outcome()
            .succeeds()
            .out,
    )
    .unwrap();
    assert_eq!(
        (&json["format"], &json["title"], &json["links"][0]["url"]),
        (&"html".into(), &"T".into(), &"https://a.test/".into())
    );
    assert_eq!(json["warnings"].as_array().unwrap().len(), 1);
    scene
        .cofferdam(&["parse", "page.html", "--as=text"])
        .outcome()
        .succeeds()
        .prints("<h1>");
}

#[test]
fn a_picture_is_written_afresh_without_its_metadata() {
    let scene = Scene::new().with_parsers();
    scene.write("dot.gif", GIF);
    scene
        .cofferdam(&["parse", "dot.gif", "--output=dot.png"])
        .outcome()
        .succeeds();
    let written = std::fs::read(scene.project.join("dot.png")).unwrap();
    assert!(
        written.starts_with(b"\x89PNG") && memchr::memmem::find(&written, b"metadata").is_none()
    );
}

#[test]
fn what_cannot_be_read_is_named() {
    let scene = Scene::new().with_parsers();
    scene.write("cut.gif", &GIF[..15]);
    scene
        .cofferdam(&["parse", "cut.gif", "--output=out"])
        .outcome()
        .exits(1)
        .says("cannot read cut.gif");
    assert!(!scene.has("out"));
    scene
        .cofferdam(&["parse", "missing"])
        .outcome()
        .exits(1)
        .says("No such file");
    scene
        .cofferdam(&["parse", "."])
        .outcome()
        .exits(1)
        .says("directory");
    scene
        .cofferdam(&["parse", "/dev/zero"])
        .outcome()
        .exits(1)
        .says("256 MiB");
    scene
        .cofferdam(&["parse", "cut.gif", "--as=wordstar"])
        .outcome()
        .exits(2)
        .says("the formats are");
}

#[test]
fn a_users_component_plugs_in_and_its_output_stays_text() {
    let scene = Scene::new();
    with_component(&scene, parser("", "", "mine \x1b[2J"))
        .succeeds()
        .prints("mine ")
        .never_shows("\x1b");
    let policy = scene.policy("[parsers]\nown = 'own.wasm'");
    scene.write("file.own", "");
    scene
        .cofferdam(&["parse", "file.own", &policy])
        .outcome()
        .succeeds()
        .prints("mine");
}

#[test]
fn a_component_that_imports_anything_is_refused_by_the_imports_name() {
    let scene = Scene::new();
    with_component(&scene, parser(r#"(import "read-clock" (func))"#, "", ""))
        .exits(1)
        .says("imports \"read-clock\"");
    with_component(&scene, wat::parse_str("(component)").unwrap())
        .exits(1)
        .says("parser world");
    with_component(&scene, wat::parse_str("(module)").unwrap())
        .exits(1)
        .says("not a component");
    with_component(&scene, b"text".into())
        .exits(1)
        .says("not WebAssembly");
}

#[test]
fn a_component_that_runs_away_is_stopped_with_the_cause() {
    let scene = Scene::new();
    for (body, cause) in [
        (GROW, "limit of 2 GiB of memory"),
        (RECURSE, "nested too deeply"),
        (TRAP, "damaged"),
    ] {
        with_component(&scene, parser("", body, ""))
            .exits(1)
            .says(cause)
            .never_shows("unreachable");
    }
    with_component(&scene, parser("", "", "next")).gives("next");
}

#[test]
fn damaged_compiled_code_is_made_afresh() {
    let scene = Scene::new();
    with_component(&scene, parser("", "", "fine")).gives("fine");
    scene.outside("truncate -s 100 ~/.cache/cofferdam/parsers/*.code");
    with_component(&scene, parser("", "", "fine")).gives("fine");
}
