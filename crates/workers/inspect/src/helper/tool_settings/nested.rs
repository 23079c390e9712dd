//! The formats whose settings form a tree.

use cofferdam_policy::ValueError;

use super::Visit;
use crate::helper::tree::{Node, Table};

pub fn walk_toml(text: &str, visit: Visit) -> Result<String, ValueError> {
    let mut table = toml::from_str(text).map_err(|_| "it is not valid TOML")?;
    retain(&mut table, "", visit);
    toml::to_string(&table).map_err(|_| "it cannot be written as TOML".into())
}

pub fn walk_yaml(text: &str, visit: Visit) -> Result<String, ValueError> {
    let table: Option<Table> =
        serde_norway::from_str(text).map_err(|_| "it is not a valid YAML mapping")?;
    let mut table = table.unwrap_or_default();
    retain(&mut table, "", visit);
    serde_norway::to_string(&table).map_err(|_| "it cannot be written as YAML".into())
}

fn retain(table: &mut Table, prefix: &str, visit: Visit) {
    table.retain(|name, node| is_kept(node, &format!("{prefix}{name}"), visit));
}

fn is_kept(node: &mut Node, key: &str, visit: Visit) -> bool {
    match node {
        Node::Table(table) => {
            retain(table, &format!("{key}."), visit);
            !table.is_empty()
        }
        Node::Text(text) => visit(key, text).map(|kept| *text = kept).is_some(),
        Node::Other(value) => visit(key, &value.to_string()).is_some(),
        // A list of words may be a command line, whose options say which word is a credential.
        Node::List(items) if let Some(words) = words_of(items) => {
            let kept = visit(key, &words.join(" ")).is_some();
            *items = words
                .iter()
                .map(|word| Node::Text(cofferdam_settings::url::redact(word)))
                .collect();
            kept
        }
        Node::List(items) => {
            let mut positions = 0..;
            items.retain_mut(|item| {
                let position = positions.next().unwrap_or_default().to_string();
                let name = match &*item {
                    Node::Table(table) if let Some(Node::Text(name)) = table.get("name") => name,
                    _ => &position,
                };
                let key = format!("{key}.{name}");
                is_kept(item, &key, visit)
            });
            !items.is_empty()
        }
    }
}

fn words_of(items: &[Node]) -> Option<Vec<String>> {
    let word = |item: &Node| match item {
        Node::Text(word) => Some(word.clone()),
        _ => None,
    };
    items.iter().map(word).collect()
}

pub fn walk_xml(text: &str, visit: Visit) -> Result<String, ValueError> {
    let document = roxmltree::Document::parse(text).map_err(|_| "it is not valid XML")?;
    let root = document.root_element();
    Ok(format!(
        "<{0}>{1}</{0}>",
        root.tag_name().name(),
        kept_children(root, "", visit)
    ))
}

fn kept_children(parent: roxmltree::Node, prefix: &str, visit: Visit) -> String {
    let mut kept = String::new();
    for element in parent.children().filter(roxmltree::Node::is_element) {
        let name = element.tag_name().name();
        let content = if element.children().any(|child| child.is_element()) {
            let id = element
                .children()
                .find(|child| child.tag_name().name() == "id");
            let id = id.map(|id| format!("{}.", text_in(id))).unwrap_or_default();
            Some(kept_children(
                element,
                &format!("{prefix}{name}.{id}"),
                visit,
            ))
            .filter(|inner| !inner.is_empty())
        } else {
            let text = Some(text_in(element)).filter(|text| !text.is_empty());
            text.and_then(|text| visit(&format!("{prefix}{name}"), &text))
                .map(|text| text.replace('&', "&amp;").replace('<', "&lt;"))
        };
        kept.extend(content.map(|content| format!("<{name}>{content}</{name}>")));
    }
    kept
}

fn text_in(element: roxmltree::Node) -> String {
    let pieces = element
        .children()
        .filter(roxmltree::Node::is_text)
        .filter_map(|child| child.text());
    pieces.collect::<String>().trim().into()
}
