//! Assembles the components that stand for a compromised parser.

use std::path::PathBuf;
use std::{env, fs};

/// A name, what it imports, and what it does with a document that is not empty.
const COMPONENTS: &[(&str, &str, &str)] = &[
    ("files", "wasi:filesystem/types@0.2.0", ""),
    ("variables", "wasi:cli/environment@0.2.0", ""),
    ("sockets", "wasi:sockets/tcp@0.2.0", ""),
    ("loops", "", "(loop (br 0))"),
    (
        "grows",
        "",
        "(loop (drop (memory.grow (i32.const 4096))) (br 0))",
    ),
    // It says that its result lies beyond its own memory.
    (
        "lies",
        "",
        "(i32.store (i32.const 12) (i32.const 0x7000_0000)) (i32.store (i32.const 16) (i32.const 64))",
    ),
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=src/component.wat");
    let (template, out) = (
        fs::read_to_string("src/component.wat")?,
        PathBuf::from(env::var("OUT_DIR")?),
    );
    for (name, import, body) in COMPONENTS {
        let import = match *import {
            "" => String::new(),
            import => format!(r#"(import "{import}" (instance (export "use" (func))))"#),
        };
        let text = template
            .replace(";; IMPORT", &import)
            .replace(";; BODY", body);
        fs::write(out.join(format!("{name}.wasm")), wat::parse_str(text)?)?;
    }
    Ok(())
}
