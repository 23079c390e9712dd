//! curl fetching from nginx on loopback, over TLS, beside a direct connection.

use crate::support::Background;
use crate::support::processes::Process;
use crate::support::site::{INSPECTED, Site, TUNNELLED};
use crate::{compare, medians};

/// The mean of the numbers that `script` prints, under `rules` or else with no sandbox.
fn measure(site: &Site, rules: Option<&str>, script: &str) -> f64 {
    let (port, script) = (site.port, format!("curl -sSf -o /dev/null {script}"));
    let direct = format!(
        "SITE=https://site.test:{port}; {script} --cacert ~/site/ca.pem --resolve site.test:{port}:127.0.0.1"
    );
    let printed =
        rules.map_or_else(|| site.scene.outside(&direct), |rules| site.run(rules, &script).succeeds().out);
    let numbers: Vec<f64> = printed.lines().map(|line| line.parse().unwrap()).collect();
    numbers.iter().sum::<f64>() / numbers.len() as f64
}

pub fn main() {
    let site = Site::start(|_, _| {});
    site.scene.outside("cd ~/site/files; head -c 100 /dev/urandom > small; head -c 100M /dev/urandom > 100M; for i in $(seq 10); do cat 100M; done > 1G");
    for version in ["http1.1", "http2"] {
        let download = format!("--{version} -w '%{{speed_download}}\\n' $SITE/files/1G");
        let requests = format!("--{version} -w '%{{time_total}}\\n' \"$SITE/files/small?[1-2000]\"");
        for (what, unit, scale, script) in
            [("download", "MB/s", 1e-6, download), ("small request", "ms", 1e3, requests)]
        {
            let by = |rules| measure(&site, rules, &script) * scale;
            let [direct, tunnelled, inspected] =
                medians(5, [&mut || by(None), &mut || by(Some(TUNNELLED)), &mut || by(Some(INSPECTED))]);
            compare(&format!("{what}, {version}, tunnelled"), unit, tunnelled, "direct", direct);
            compare(&format!("{what}, {version}, inspected"), unit, inspected, "direct", direct);
        }
    }
    let [small, large] = ["100M", "1G"].map(|file| {
        let run = Background(
            site.confined(INSPECTED, &format!("curl -so /dev/null $SITE/files/{file}; exec sleep 600"))
                .spawn()
                .unwrap(),
        );
        let supervisor = Process::of(run.0.id());
        supervisor.wait_for("sleep");
        let peak =
            |name| supervisor.wait_for(name).status("VmHWM").trim_end_matches(" kB").parse::<f64>().unwrap();
        (peak("cd:gateway") + peak("cd:courier")) / 1024.0
    });
    compare("peak memory of gateway and courier, 1 GB", "MiB", large, "100 MB", small);
}
