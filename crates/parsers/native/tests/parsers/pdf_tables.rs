use crate::make::pdf::{lines, one_page, text_at};
use crate::{table, text_of};

/// Each is a place and a text.
fn drawn(entries: &[(i32, i32, &str)]) -> String {
    entries
        .iter()
        .map(|&(x, y, text)| text_at(x, y, 10, text))
        .collect()
}

fn grid(xs: &[i32], ys: &[i32]) -> String {
    let upright = xs
        .iter()
        .map(|x| format!("{x} {} m {x} {} l S\n", ys[0], ys[ys.len() - 1]));
    let level = ys
        .iter()
        .map(|y| format!("{} {y} m {} {y} l S\n", xs[0], xs[xs.len() - 1]));
    upright.chain(level).collect()
}

#[track_caller]
fn assert_table(content: &str, rows: &[&str]) {
    assert_eq!(text_of("a.pdf", one_page(content)), table(rows).trim());
}

#[test]
fn aligned_gaps_make_a_table_in_any_order_of_drawing() {
    let mut entries = [
        (50, 700, "Port"),
        (200, 700, "Height"),
        (50, 685, "Brest"),
        (200, 685, "7.1"),
        (50, 670, "Cork"),
        (200, 670, "4.2"),
    ];
    for seed in 0..50 {
        assert_table(
            &drawn(&entries),
            &["Port | Height", "Brest | 7.1", "Cork | 4.2"],
        );
        fastrand::Rng::with_seed(seed).shuffle(&mut entries);
    }
}

#[test]
fn a_merged_cell_does_not_undo_a_table() {
    let row = |y, cells: &[&str]| -> String {
        (1..)
            .zip(cells)
            .map(|(column, text)| text_at(50 * column, y, 10, text))
            .collect()
    };
    let content = row(700, &["a", "both of these columns"])
        + &row(685, &["b", "1", "2"])
        + &row(670, &["c", "3", "4"]);
    assert_table(
        &content,
        &["a | both of these columns | ", "b | 1 | 2", "c | 3 | 4"],
    );
}

#[test]
fn rules_part_cells_that_are_close_and_hold_a_wrapped_one_together() {
    let entries = [
        (52, 700, "Kind"),
        (80, 700, "Meaning"),
        (52, 684, "Major"),
        (80, 684, "Ten tons or more"),
        (80, 672, "Per year"),
        (52, 656, "Area"),
        (80, 656, "Less"),
        (52, 640, "Road"),
        (80, 640, "Cars"),
    ];
    let content = grid(&[50, 78, 200], &[712, 696, 668, 652, 636]) + &drawn(&entries);
    assert_table(
        &content,
        &[
            "Kind | Meaning",
            "Major | Ten tons or more Per year",
            "Area | Less",
            "Road | Cars",
        ],
    );
}

#[test]
fn a_centred_header_stands_over_its_column() {
    let entries = [
        (90, 700, "Port"),
        (235, 700, "Tons"),
        (50, 685, "Brest"),
        (275, 685, "7"),
        (50, 670, "Cork"),
        (270, 670, "42"),
        (50, 655, "Vigo"),
        (275, 655, "3"),
    ];
    assert_table(
        &drawn(&entries),
        &["Port | Tons", "Brest | 7", "Cork | 42", "Vigo | 3"],
    );
}

#[test]
fn two_rows_are_a_table_if_they_are_ruled() {
    let content = drawn(&[
        (52, 700, "Port"),
        (152, 700, "Tons"),
        (52, 684, "Brest"),
        (152, 684, "7"),
    ]);
    assert_table(
        &(grid(&[50, 150, 250], &[712, 696, 680]) + &content),
        &["Port | Tons", "Brest | 7"],
    );
    assert_eq!(text_of("a.pdf", one_page(&content)).matches('|').count(), 0);
}

#[test]
fn a_label_that_wraps_belongs_to_the_figures_at_its_end() {
    let row = |y, label| drawn(&[(50, y, label), (200, y, "1"), (250, y, "2")]);
    let content = row(720, "All")
        + &row(700, "Theft")
        + &row(688, "Fraud")
        + &drawn(&[(50, 676, "Murder and")])
        + &row(664, "manslaughter");
    assert_table(
        &content,
        &[
            "All | 1 | 2",
            "Theft | 1 | 2",
            "Fraud | 1 | 2",
            "Murder and manslaughter | 1 | 2",
        ],
    );
}

#[test]
fn two_tables_side_by_side_stay_apart() {
    let half = |x, label| {
        String::from_iter([700, 685, 670].map(|y| drawn(&[(x, y, label), (x + 80, y, "1")])))
    };
    let text = text_of("a.pdf", one_page(&(half(50, "a") + &half(300, "b"))));
    assert_eq!(
        text,
        format!("{}\n{}", table(&["a | 1"; 3]), table(&["b | 1"; 3]).trim())
    );
}

#[test]
fn two_columns_of_prose_are_no_table() {
    let column = lines(&["the water rose over the low wall"; 6]);
    let content = column.clone() + &column.replace(" 50 ", " 300 ");
    assert!(!text_of("a.pdf", one_page(&content)).contains('|'));
}

#[test]
fn a_currency_at_a_cells_edge_belongs_to_its_amount() {
    let row = |y, label, sign| {
        drawn(&[
            (50, y, label),
            (150, y, sign),
            (190, y, "12"),
            (230, y, sign),
            (270, y, "34"),
        ])
    };
    let content = row(700, "Cash", "$") + &row(685, "Stock", "") + &row(670, "Total", "$");
    assert_table(
        &content,
        &[
            "Cash | $ 12 | $ 34",
            "Stock | 12 | 34",
            "Total | $ 12 | $ 34",
        ],
    );
}

#[test]
fn an_amount_that_spans_rows_is_given_once() {
    let frame = grid(&[50, 150, 250], &[712, 696])
        + &grid(&[50, 150, 250], &[696, 664, 648])
        + "50 680 m 150 680 l S\n";
    let entries = [
        (52, 700, "Item"),
        (152, 700, "Post"),
        (52, 684, "Bolts"),
        (152, 684, "25"),
        (52, 668, "Nuts"),
        (52, 652, "Total"),
        (152, 652, "25"),
    ];
    assert_table(
        &(frame + &drawn(&entries)),
        &["Item | Post", "Bolts | 25", "Nuts | ", "Total | 25"],
    );
}
