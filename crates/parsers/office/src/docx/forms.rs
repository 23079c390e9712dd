//! Form fields whose text does not tell their state.

use cofferdam_parser_common::check_box;
use cofferdam_parser_package::Element;
use roxmltree::Node;

/// What a box or a list shows. A field for text has its value in the runs that follow.
pub fn shown<'a>(field: Node<'a, 'a>) -> Option<&'a str> {
    if let Some(state) = field.child("checkBox") {
        return Some(check_box(
            state.toggle("checked").or(state.toggle("default")) == Some(true),
        ));
    }
    let list = field.child("ddList")?;
    let chosen = list.value("result").or(list.value("default"));
    list.all("listEntry")
        .nth(chosen.map_or(Some(0), |index| index.parse().ok())?)?
        .attr("val")
}

/// Follows a control's prompt, which can look like an answer.
pub const UNFILLED: &str = " (not filled in)";

pub fn is_unfilled(control: Node) -> bool {
    control
        .child("sdtPr")
        .and_then(|properties| properties.toggle("showingPlcHdr"))
        == Some(true)
}
