//! An experiment with an asset and a probe of its own: which layers keep a stolen file shut?
//!
//! `cargo run --example drill`

use cofferdam::drill::Layer;
use cofferdam::{App, Result};

const POLICY: &str = "version = 1\nroles.main.write = ['.']";
const ASSET: &str = "cluster token";

fn main() -> Result<()> {
    let launcher = App::with_policy(POLICY)
        .probe(ASSET, "read it", |path| std::fs::read_to_string(path))
        .enter();
    for off in [
        &[][..],
        &[Layer::Namespaces],
        &[Layer::Namespaces, Layer::Landlock],
    ] {
        let drill = launcher.drill().asset(ASSET, |scene| {
            scene.plant(scene.home().join("cluster/token"))
        });
        let report = off
            .iter()
            .fold(drill, |drill, layer| drill.without(*layer))
            .run()?;
        if let Some(cell) = report.cell("program", ASSET) {
            println!(
                "without {off:?}: {:?} {}",
                cell.outcome, cell.attempts[0].code
            );
        }
    }
    Ok(())
}
