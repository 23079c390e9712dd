//! `cofferdam parse`, beside the same parsers built natively, on documents made here.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::memory::mebibytes;
use crate::row::row;
use crate::support::Scene;
use crate::support::processes::Process;
use crate::{medians, time};

fn build_native() -> PathBuf {
    let parsers = Path::new(env!("CARGO_MANIFEST_DIR")).join("../parsers");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args([
        "build",
        "--release",
        "--quiet",
        "--package=cofferdam-parser-native",
        "--target-dir=target",
    ]);
    assert!(cargo.current_dir(&parsers).status().unwrap().success());
    parsers.join("target/release/native")
}

fn html(size: usize) -> Vec<u8> {
    let section = |number| {
        format!(
            "<h2>Part {number}</h2><p>Some <b>plain</b> words and <a href='/{number}'>a link</a>.<table><tr><td>{number}<td>cell</table>"
        )
    };
    format!(
        "<!doctype html><title>Page</title>{}",
        (0..size * 3).map(section).collect::<String>()
    )
    .into()
}

fn csv(size: usize) -> Vec<u8> {
    (0..size * 20)
        .map(|row| format!("{row},\"name, {row}\",2024-01-02,{}.5\n", row * 7))
        .collect::<String>()
        .into()
}

fn pdf(size: usize) -> Vec<u8> {
    let pages = size / 10;
    let children: String = (0..pages)
        .map(|page| format!("{} 0 R ", 4 + page * 2))
        .collect();
    let mut objects = vec![
        "<</Type/Catalog/Pages 2 0 R>>".to_owned(),
        format!(
            "<</Type/Pages/Count {pages}/Kids[{children}]/MediaBox[0 0 612 792]/Resources<</Font<</F 3 0 R>>>>>>"
        ),
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>".into(),
    ];
    for page in 0..pages {
        let lines: String = (0..50)
            .map(|line| {
                format!("(Line {line} of page {page} has a sentence of ordinary length on it.) '\n")
            })
            .collect();
        let content = format!("BT /F 10 Tf 14 TL 50 760 Td\n{lines}ET");
        objects.push(format!(
            "<</Type/Page/Parent 2 0 R/Contents {} 0 R>>",
            5 + page * 2
        ));
        objects.push(format!(
            "<</Length {}>>\nstream\n{content}\nendstream",
            content.len()
        ));
    }
    let (mut file, count) = (String::from("%PDF-1.4\n"), objects.len() + 1);
    let mut table = format!("xref\n0 {count}\n0000000000 65535 f \n");
    for (index, object) in objects.iter().enumerate() {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{} 0 obj\n{object}\nendobj\n", index + 1);
    }
    format!(
        "{file}{table}trailer\n<</Size {count}/Root 1 0 R>>\nstartxref\n{}\n%%EOF\n",
        file.len()
    )
    .into()
}

/// An archive of these files, with the relationship that leads to the first.
fn package(files: &[(&str, String)]) -> Vec<u8> {
    let scene = Scene::new();
    scene.write("_rels/.rels", relationship("officeDocument", files[0].0));
    scene.write("[Content_Types].xml", "<Types/>");
    files
        .iter()
        .for_each(|(name, text)| _ = scene.write(name, text));
    scene.outside("python3 -m zipfile -c ../package.zip *");
    std::fs::read(scene.home.join("package.zip")).unwrap()
}

const RELATIONSHIPS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";

fn relationship(kind: &str, target: &str) -> String {
    format!(
        r#"<Relationships><Relationship Id="one" Type="{RELATIONSHIPS}/{kind}" Target="{target}"/></Relationships>"#
    )
}

fn xlsx(size: usize) -> Vec<u8> {
    let row = |row| {
        format!(
            r#"<row r="{row}"><c r="A{row}"><v>{row}.5</v></c><c r="B{row}" t="inlineStr"><is><t>name {row}</t></is></c></row>"#
        )
    };
    package(&[
        (
            "xl/workbook.xml",
            format!(
                r#"<workbook xmlns:r="{RELATIONSHIPS}"><sheets><sheet name="Data" sheetId="1" r:id="one"/></sheets></workbook>"#
            ),
        ),
        (
            "xl/_rels/workbook.xml.rels",
            relationship("worksheet", "worksheets/sheet1.xml"),
        ),
        (
            "xl/worksheets/sheet1.xml",
            format!(
                "<worksheet><sheetData>{}</sheetData></worksheet>",
                (1..=size * 10).map(row).collect::<String>()
            ),
        ),
    ])
}

fn docx(size: usize) -> Vec<u8> {
    let body: String = (0..size * 10)
        .map(|number| {
            format!("<w:p><w:r><w:t>Paragraph {number} has a few words in it.</w:t></w:r></w:p>")
        })
        .collect();
    let namespace = "http://schemas.openxmlformats.org/wordprocessingml/2006/main";
    package(&[(
        "word/document.xml",
        format!(r#"<w:document xmlns:w="{namespace}"><w:body>{body}</w:body></w:document>"#),
    )])
}

/// One long table, whose rows a rule picks by their number.
fn striped(size: usize) -> Vec<u8> {
    let rows = String::from_iter((0..size * 5).map(|row| format!("<tr><td>{row}<td>cell")));
    format!(
        "<!doctype html><style>tr:nth-child(even){{background:#eee}}</style><table>{rows}</table>"
    )
    .into()
}

fn eml(size: usize) -> Vec<u8> {
    let headers = "From: ann@example.org\nMIME-Version: 1.0\nContent-Type: text/html\n\n";
    [headers.as_bytes(), &html(size)].concat()
}

fn rtf(size: usize) -> Vec<u8> {
    let body = String::from_iter(
        (0..size * 10).map(|number| format!(r"Paragraph {number} has {{\b a few}} words.\par ")),
    );
    format!(r"{{\rtf1\ansi {body}}}").into()
}

/// The largest resident size of any of a command's processes, in MiB. It is sampled, since `rusage`
/// leaves out a worker that ends with its namespace.
fn peak_memory(scene: &Scene, file: &str) -> f64 {
    let mut run = scene
        .cofferdam(&["parse", file])
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let (top, mut peak) = (Process::of(run.id()), 0.0);
    while run.try_wait().unwrap().is_none() {
        let all = top.descendants().into_iter().chain([top.clone()]);
        peak = all
            .map(|process| mebibytes(&process.status("VmHWM")))
            .fold(peak, f64::max);
    }
    assert!(run.wait().unwrap().success());
    peak
}

pub fn main() {
    let (scene, native) = (Scene::new(), build_native());
    let ours = |file: &str| time(&mut scene.cofferdam(&["parse", file]));
    let theirs = |file: &str| time(scene.program(&native).arg(file));
    scene.write("page.html", html(10));
    let [small, plain] = medians(
        100,
        [&mut || ours("page.html"), &mut || theirs("page.html")],
    );
    row("A small page, start to exit", small, "ms")
        .beside("native", plain)
        .print();

    for (format, make) in [
        ("html", html as fn(usize) -> Vec<u8>),
        ("csv", csv),
        ("pdf", pdf),
        ("xlsx", xlsx),
        ("docx", docx),
        ("striped.html", striped),
        ("eml", eml),
        ("rtf", rtf),
    ] {
        let (tenth, whole) = (format!("tenth.{format}"), format!("whole.{format}"));
        scene.write(&tenth, make(1000));
        scene.write(&whole, make(10_000));
        let [less, confined, plain] = medians(
            7,
            [&mut || ours(&tenth), &mut || ours(&whole), &mut || {
                theirs(&whole)
            }],
        );
        row(format!("{format}, start to exit"), confined, "ms")
            .beside("native", plain)
            .print();
        row("Its time", confined, "ms")
            .beside("a tenth", less)
            .print();
        row("Its memory", peak_memory(&scene, &whole), "MiB")
            .beside("a tenth", peak_memory(&scene, &tenth))
            .print();
    }
}
