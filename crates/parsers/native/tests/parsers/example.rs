use cofferdam_parser_example::parse;
use cofferdam_parser_sdk::{Request, unreadable};

use crate::table;

#[test]
fn subtitles_become_a_table() {
    let subtitles = b"1\r\n00:00:01,000 --> 00:00:02,000\r\nAhoy\r\nthere\r\n";
    let document = parse(subtitles, &Request::default()).unwrap();
    assert_eq!(
        document.markdown,
        table(&["Time | Text", "00:00:01,000 | Ahoy<br>there"])
    );
}

#[test]
fn a_cue_without_a_time_is_refused() {
    assert_eq!(
        parse(b"1\nAhoy", &Request::default()),
        Err(unreadable("cue 1 has no time"))
    );
}
