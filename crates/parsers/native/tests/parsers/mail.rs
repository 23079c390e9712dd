use crate::make::writing::mail;
use crate::{assert_warns, read, text_of};

const FROM: &str = "**From:** \"Ann\" <ann@example.org>";

fn multipart(kind: &str, parts: &[&str]) -> String {
    let parts = String::from_iter(parts.iter().map(|part| format!("--b\n{part}\n")));
    mail(&format!(
        "Content-Type: multipart/{kind}; boundary=b\n\n{parts}--b--"
    ))
}

#[test]
fn the_headers_are_decoded_and_the_subject_is_the_title() {
    let document = read(
        "a",
        mail("Subject: =?iso-8859-2?Q?=A3=F3d=BC?=\n\nPay 5 €."),
    );
    assert_eq!(
        (&*document.format, document.title.as_deref()),
        ("eml", Some("Łódź"))
    );
    assert_eq!(
        document.markdown,
        format!("{FROM}  \n**Subject:** Łódź\n\n<!-- body -->\n\nPay 5 €.\n")
    );
}

#[test]
fn a_name_cannot_pass_for_an_address_or_for_another_header() {
    let name = "=?utf-8?Q?a=22_<boss@example.org>=0A**Cc:**_b?=";
    let text = text_of(
        "a.eml",
        mail(&format!("To: {name} <eve@example.net>\n\nHi")),
    );
    let line = text.lines().nth(1).unwrap();
    assert!(
        line.starts_with("**To:** \"a' ") && line.ends_with("\" <eve@example.net>"),
        "{text}"
    );
}

#[test]
fn of_two_forms_the_html_is_read_without_what_it_hides() {
    let html = "Content-Type: text/html\n\n<p>Seen<p style=display:none>secret";
    let document = read("a.eml", multipart("alternative", &["\nPlain", html]));
    assert_eq!(
        document.markdown,
        format!("{FROM}\n\n<!-- body -->\n\nSeen\n")
    );
    assert_warns(&document, "hidden by CSS");
}

#[test]
fn an_attachment_is_named_and_an_attached_mail_is_quoted() {
    let file =
        "Content-Type: application/pdf\nContent-Disposition: attachment; filename=bill.pdf\n\n1234";
    let inner = "Content-Type: message/rfc822\n\nSubject: Old\n\nEarlier";
    let document = read("a.eml", multipart("mixed", &["\nSee", file, inner]));
    assert!(
        document
            .markdown
            .contains("**Attachment:** bill.pdf (application/pdf, 4 bytes)")
    );
    assert!(
        document.markdown.contains("> Earlier"),
        "{}",
        document.markdown
    );
    assert_warns(&document, "the content of 1 attachment");
}

#[test]
fn a_note_that_begins_like_a_mail_is_text() {
    assert_eq!(read("a", "From: Ann\nTo: Bob\n\nHello").format, "text");
}

#[test]
fn flowed_lines_are_joined() {
    let text = text_of(
        "a.eml",
        mail(
            "Content-Type: text/plain; format=flowed; delsp=yes\n\nPay 12 \n34 now\n> a  \n> b\n-- \nAnn",
        ),
    );
    assert!(text.ends_with("\nPay 1234 now\n> a b\n-- \nAnn"), "{text}");
}

#[test]
fn any_end_of_line_gives_the_same() {
    let original = mail("Subject: Bill\n\nPay 12");
    for end in ["\n", "\r"] {
        assert_eq!(
            text_of("a.eml", original.replace("\r\n", end)),
            text_of("a.eml", &original)
        );
    }
}
