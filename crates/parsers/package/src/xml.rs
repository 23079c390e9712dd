//! Finds elements and attributes by local name, since strict files use other namespaces.

use roxmltree::Node;

/// An element of Office's XML.
pub trait Element<'a>: Sized {
    /// Without its namespace.
    fn name(self) -> &'a str;
    /// The children with this name.
    fn all(self, name: &'static str) -> impl Iterator<Item = Self>;
    /// The first element with this name at any depth.
    fn descendant(self, name: &str) -> Option<Self>;
    /// An attribute, in any namespace.
    fn attr(self, name: &str) -> Option<&'a str>;
    /// The `r:id`, which may stand next to an `id` that means something else.
    fn relationship_id(self) -> Option<&'a str>;

    /// The first child with this name.
    fn child(self, name: &'static str) -> Option<Self> {
        self.all(name).next()
    }

    /// The `val` of a child, which is how most properties are written.
    fn value(self, name: &'static str) -> Option<&'a str> {
        self.child(name)?.attr("val")
    }

    /// A property that is on when present, unless its `val` says otherwise.
    fn toggle(self, name: &'static str) -> Option<bool> {
        Some(self.child(name)?.attr("val").is_none_or(is_true))
    }
}

impl<'a> Element<'a> for Node<'a, 'a> {
    fn name(self) -> &'a str {
        self.tag_name().name()
    }

    fn all(self, name: &'static str) -> impl Iterator<Item = Self> {
        self.children().filter(move |child| child.name() == name)
    }

    fn descendant(self, name: &str) -> Option<Self> {
        self.descendants().find(|node| node.name() == name)
    }

    fn attr(self, name: &str) -> Option<&'a str> {
        self.attributes()
            .find(|found| found.name() == name)
            .map(|found| found.value())
    }

    fn relationship_id(self) -> Option<&'a str> {
        let id = self
            .attributes()
            .find(|found| found.name() == "id" && found.namespace().is_some());
        id.map(|id| id.value())
    }
}

/// Whether an attribute's value means yes.
pub fn is_true(value: &str) -> bool {
    matches!(value, "1" | "true" | "on")
}
