//! The drill's own parsers, each of which misbehaves in one way.

macro_rules! components {
    ($($name:literal),*) => { &[$(($name, include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".wasm")))),*] };
}

pub const COMPONENTS: &[(&str, &[u8])] =
    components!["files", "variables", "sockets", "loops", "grows", "lies"];
