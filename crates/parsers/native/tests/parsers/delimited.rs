use fastrand::Rng;

use crate::{assert_warns, read, read_with, request, table};

#[test]
fn separators_and_line_ends_make_no_difference() {
    for separator in [",", ";", "\t", "|", ", "] {
        for end in ["\n", "\r\n", "\r"] {
            let text = "id,day\n007,01/02/2024\n\n8,2 Jan\n"
                .replace(',', separator)
                .replace('\n', end);
            assert_eq!(
                read("a.csv", text).markdown,
                table(&["id | day", "007 | 01/02/2024", "8 | 2 Jan"])
            );
        }
    }
}

#[test]
fn a_decimal_comma_is_no_separator() {
    assert_eq!(
        read("a.csv", "1,5;2,5\n3,5;4,5\n").markdown,
        table(&["1,5 | 2,5", "3,5 | 4,5"])
    );
    let column = read("a.csv", "height\n1,5\n2\n-3,25\n");
    assert_eq!(column.markdown, table(&["height", "1,5", "2", "-3,25"]));
    assert_warns(&column, "separator option");
}

#[test]
fn the_separator_can_be_declared_or_given() {
    let expected = table(&["a | b,c", "1 | 2,3"]);
    assert_eq!(read("a.csv", "sep=:\na:b,c\n1:2,3").markdown, expected);
    assert_eq!(
        read_with(&request("a.csv", &[("separator", ":")]), "a:b,c\n1:2,3").markdown,
        expected
    );
}

#[test]
fn titles_above_the_header_become_paragraphs() {
    let expected = format!("Tides, 2024\n\n{}", table(&["a | b | c", "1 | 2 | 3"]));
    assert_eq!(
        read("a.csv", "Tides, 2024;;\n;;\na;b;c\n1;2;3\n").markdown,
        expected
    );
}

#[test]
fn an_unclosed_quote_swallows_no_rows() {
    let document = read("a.csv", "a,b\n\"1,2\n3,4\n");
    assert_eq!(document.markdown, table(&["a | b", "\"1 | 2", "3 | 4"]));
    assert_warns(&document, "row 2");
}

#[test]
fn any_quoted_table_is_read_back() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..500 {
        let (width, separator) = (rng.usize(2..6), rng.choice([",", ";", "\t"]).unwrap());
        let height = rng.usize(2..8);
        let mut field = || {
            format!(
                "a{}z",
                rng.choice(["", ",", ";", "\"", "\"\"", "\n", " ", "é"])
                    .unwrap()
            )
        };
        let rows: Vec<Vec<_>> = (0..height)
            .map(|_| (0..width).map(|_| field()).collect())
            .collect();

        let quote = |field: &String| format!("\"{}\"", field.replace('"', "\"\""));
        let write =
            |row: &Vec<_>| row.iter().map(quote).collect::<Vec<_>>().join(separator) + "\r\n";
        let text: String = rows.iter().map(write).collect();
        let shown: Vec<_> = rows
            .iter()
            .map(|row| row.join(" | ").replace('\n', "<br>"))
            .collect();
        let shown: Vec<_> = shown.iter().map(String::as_str).collect();
        assert_eq!(read("a.csv", &text).markdown, table(&shown), "{text}");
    }
}
