use cofferdam_parser_sdk::Request;

use crate::{assert_refused, assert_warns, read, read_with, request, table};

fn markdown(html: &str) -> String {
    read("page.html", html).markdown
}

#[test]
fn structure_becomes_markdown() {
    let page = read(
        "page.html",
        "<title>Tides</title><h1>High <em>water</em></h1><p>One<br>two <b>bold </b>end\
         <ol start=3><li>a<ul><li>b</ul><li>c</ol><blockquote>said</blockquote>",
    );
    assert_eq!(page.title.as_deref(), Some("Tides"));
    assert_eq!(
        page.markdown,
        "# High *water*\n\nOne  \ntwo **bold** end\n\n3. a\n   - b\n4. c\n\n> said\n"
    );
}

#[test]
fn code_keeps_its_spaces_and_cannot_close_its_fence() {
    let html = "<pre><code class=language-sh>a  b\n```\n c</code></pre>";
    assert_eq!(markdown(html), "````sh\na  b\n```\n c\n````\n");
}

#[test]
fn text_cannot_pass_for_markdown() {
    assert_eq!(
        markdown("<p># a *b* [c](d) &lt;e>"),
        "\\# a \\*b\\* [c\\](d) \\<e>\n"
    );
}

#[test]
fn spanning_cells_keep_their_columns() {
    let html =
        "<table><tr><th>a<th>b<th>c<tr><td rowspan=2>1<td colspan=2>2<tr><td>x|y<td>3</table>";
    assert_eq!(
        markdown(html),
        table(&["a | b | c", "1 | 2 | ", "1 | x\\|y | 3"])
    );
}

#[test]
fn links_are_resolved_and_scripts_are_no_links() {
    let request = Request {
        url: Some("https://example.com/a/b".into()),
        ..request("b.html", &[])
    };
    let page = read_with(
        &request,
        "<a href='../c'>up</a> <a href='javascript:go()'>go</a>",
    );
    assert_eq!(page.markdown, "[up](https://example.com/c) go\n");
    assert_eq!(
        page.links.iter().map(|link| &link.url).collect::<Vec<_>>(),
        ["https://example.com/c"]
    );
}

#[test]
fn what_a_person_would_not_see_is_left_out_and_reported() {
    for hiding in [
        "<!-- secret -->",
        "<p hidden>secret</p>",
        "<template>secret</template>",
        "<p style='display: none'>secret</p>",
        "<p style='visibility:hidden'>secret</p>",
        "<p style='font-size:0'>secret</p>",
        "<p style='opacity:0'>secret</p>",
        "<p style='position:absolute;left:-9999px'>secret</p>",
        "<p style='color:#fff;background:white'>secret</p>",
        "<div style='color:white'><p>secret</p></div>",
        "<style>div > .x { display: none }</style><div><p class=x>secret</p></div>",
        "\u{E0073}\u{E0065}\u{200B}",
    ] {
        let page = read("page.html", format!("<p>seen</p>{hiding}"));
        assert_eq!(page.markdown, "seen\n", "{hiding}");
        assert_warns(&page, "left out");
    }
}

#[test]
fn what_a_stronger_rule_shows_again_stays() {
    assert_eq!(
        markdown("<style>#a{display:block} p{display:none}</style><p id=a>seen<p>not"),
        "seen\n"
    );
    assert_eq!(
        markdown("<style>@media print { p {display:none} }</style><p>seen"),
        "seen\n"
    );
}

#[test]
fn white_text_stays_where_it_may_have_a_background() {
    for background in [
        "<body style='background:#123'>",
        "<body bgcolor=navy>",
        "<link rel=stylesheet href=dark.css>",
        "<div style='position:absolute'>",
    ] {
        assert_eq!(
            markdown(&format!("{background}<p style='color:#fff'>seen")),
            "seen\n"
        );
    }
}

#[test]
fn declared_and_undeclared_encodings_are_read() {
    let russian = "Съешь же ещё этих мягких французских булок, да выпей чаю";
    for (encoding, head, text) in [
        (
            encoding_rs::SHIFT_JIS,
            "<meta charset=shift_jis>",
            "潮の満ち引き",
        ),
        (
            encoding_rs::KOI8_R,
            "<meta http-equiv=Content-Type content='text/html; charset=koi8-r'>",
            "да",
        ),
        (encoding_rs::WINDOWS_1251, "", russian),
        (encoding_rs::WINDOWS_1252, "", "café €5"),
        (encoding_rs::UTF_8, "<meta charset=iso-8859-1>", "café"),
    ] {
        let html = format!("{head}<p>{text}");
        assert_eq!(
            read("page.html", encoding.encode(&html).0)
                .markdown
                .trim_end(),
            text
        );
    }
}

#[test]
fn main_mode_drops_the_navigation() {
    let story = "The tide came in, slowly at first, and then over the wall. ".repeat(12);
    for content in [
        format!("<main><p>{story}</main>"),
        format!("<div class=post><p>{story}</div>"),
    ] {
        let html = format!("<nav><a href=/>Home</a></nav>{content}<footer>Imprint</footer>");
        assert_eq!(
            read_with(&request("a.html", &[("main", "true")]), html)
                .markdown
                .trim(),
            story.trim()
        );
    }
}

#[test]
fn main_mode_keeps_every_section_of_a_manual() {
    let section = |sentences| {
        let text = "The tide came in, slowly at first, and then over the wall. ".repeat(sentences);
        format!("<div><div><div><h2>Part</h2><p>{text}</p><p>{text}</p></div></div></div>")
    };
    let html = section(10) + &section(1).repeat(30);
    let page = read_with(&request("a.html", &[("main", "true")]), html);
    assert_eq!(page.markdown.matches("The tide").count(), 80);
}

#[test]
fn a_page_that_needs_scripts_says_so() {
    assert_warns(
        &read("page.html", "<div id=app></div><script>start()</script>"),
        "JavaScript",
    );
}

#[test]
fn deep_nesting_is_read_up_to_a_limit_that_is_named() {
    assert_eq!(
        markdown(&format!("{}deep", "<span>".repeat(1_000))),
        "deep\n"
    );
    assert_refused("page.html", "<span>".repeat(100_000), "nested more than");
}

#[test]
fn unclosed_tags_cannot_multiply_without_end() {
    let unclosed: String = (0..600).map(|number| format!("<b id={number}>")).collect();
    assert_refused(
        "page.html",
        format!("<p>{unclosed}{}", "<p>x".repeat(20_000)),
        "deeply nested",
    );
}

#[test]
fn boxes_side_by_side_do_not_run_together() {
    for style in ["display:flex", "display:inline-grid"] {
        let page = format!("<div style={style}><span>Qty 2</span><span>15.00</span></div>");
        assert_eq!(read("a.html", page).markdown, "Qty 2 15.00\n");
    }
    assert_eq!(
        read("a.html", "<div><span>2</span><span>15</span></div>").markdown,
        "215\n"
    );
}

#[test]
fn text_that_only_seems_hidden_stays() {
    for (hiding, showing) in [
        ("p{height:0;overflow:hidden}", "p{padding-bottom:56%}"),
        ("p{color:#fff}", "p::before{background:#000}"),
        (
            "p{display:none}",
            "p{@media (min-width:600px){display:block}}",
        ),
    ] {
        let page = |css: &str| read("a.html", format!("<style>{css}</style><p>a")).markdown;
        assert_eq!(
            (&*page(hiding), &*page(&[hiding, showing].concat())),
            ("", "a\n"),
            "{showing}"
        );
    }
}

#[test]
fn a_drawing_stands_for_its_title() {
    assert_eq!(
        read("a.html", "<p><svg><title>Included</title></svg>").markdown,
        "![Included]()\n"
    );
}

#[test]
fn a_rule_for_every_other_row_reaches_the_last_of_many() {
    let rows = String::from_iter((1..=20_000).map(|row| format!("<tr><td>a<td>{row}")));
    let page = format!("<style>tr:nth-child(even){{display:none}}</style><table>{rows}</table>");
    assert!(
        read("a.html", page)
            .markdown
            .ends_with("19997 |\n| a | 19999 |\n")
    );
}

#[test]
fn what_styles_and_icons_say_about_a_value_is_kept() {
    for (page, shown) in [
        ("<style>b::before{content:'-'}</style><b>12</b>", "**-12**"),
        (
            "<span style='text-decoration:line-through'>50</span> 40",
            "~~50~~ 40",
        ),
        (
            "<span style='display:inline-block;width:5em'>1</span>2",
            "1 2",
        ),
        ("<i class=tick aria-label=Yes></i>", "![Yes]()"),
        (
            "<span role=checkbox aria-checked=true>Agreed</span>",
            "[x] Agreed",
        ),
        ("<progress value=70 max=100></progress>", "70 of 100"),
    ] {
        assert_eq!(read("a.html", page).markdown.trim(), shown);
    }
}
