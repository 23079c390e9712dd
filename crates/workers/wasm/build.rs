//! Hashes each built-in component, so that finding its compiled code costs nothing at run time.

use sha2::{Digest, Sha256};

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=components");
    for entry in std::fs::read_dir("components")? {
        let path = entry?.path();
        let digest: String = Sha256::digest(std::fs::read(&path)?)
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        println!(
            "cargo::rustc-env=DIGEST_{}={digest}",
            path.file_stem().unwrap_or_default().display()
        );
    }
    Ok(())
}
