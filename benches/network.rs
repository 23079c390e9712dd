//! curl fetching from nginx on loopback, over TLS, beside a direct connection.

use crate::memory::mebibytes;
use crate::row::row;
use crate::support::Background;
use crate::support::processes::Process;
use crate::support::site::{INSPECTED, Site, TUNNELLED};
use crate::{mean, medians, percentile};

/// The numbers that curl prints, under `rules` or else with no sandbox.
fn curl(site: &Site, rules: Option<&str>, arguments: &str) -> Vec<f64> {
    let (port, script) = (site.port, format!("curl -sSf -o /dev/null {arguments}"));
    let direct = format!(
        "SITE=https://site.test:{port}; {script} --cacert ~/site/ca.pem --resolve site.test:{port}:127.0.0.1"
    );
    let printed = rules.map_or_else(
        || site.scene.outside(&direct),
        |rules| site.run(rules, &script).succeeds().out,
    );
    printed.lines().map(|line| line.parse().unwrap()).collect()
}

pub fn main() {
    let site = Site::start(|_, _| {});
    site.scene.outside("cd ~/site/files; head -c 100 /dev/urandom > small; head -c 100M /dev/urandom > 100M; for i in $(seq 10); do cat 100M; done > 1G; sync 1G");
    let each_way = |measure: &dyn Fn(Option<&str>) -> f64| {
        medians(
            5,
            [
                &mut || measure(None),
                &mut || measure(Some(TUNNELLED)),
                &mut || measure(Some(INSPECTED)),
            ],
        )
    };
    for (version, flag) in [("HTTP/1.1", "--http1.1"), ("HTTP/2", "--http2")] {
        let download = format!("{flag} -w '%{{speed_download}}\\n' $SITE/files/1G");
        let [direct, tunnelled, inspected] =
            each_way(&|rules| curl(&site, rules, &download)[0] / 1e6);
        row(
            format!("A tunnelled download, {version}"),
            tunnelled,
            "MB/s",
        )
        .beside("direct", direct)
        .print();
        row("An inspected one", inspected, "MB/s")
            .beside("direct", direct)
            .print();

        let requests = format!("{flag} -w '%{{time_total}}\\n' \"$SITE/files/small?[1-2000]\"");
        // The first makes the connection.
        let seconds = |rules: Option<&str>| curl(&site, rules, &requests).split_off(1);
        let [direct, tunnelled, inspected] = each_way(&|rules| 1.0 / mean(&seconds(rules)));
        row(
            "Small keep-alive requests, tunnelled",
            tunnelled,
            "a second",
        )
        .beside("direct", direct)
        .print();
        row(
            "Their 99th percentile",
            percentile(99, seconds(Some(TUNNELLED))) * 1e3,
            "ms",
        )
        .print();
        row("The same, inspected", inspected, "a second")
            .beside("direct", direct)
            .print();
    }
    let [small, large] = ["100M", "1G"].map(|file| {
        let script = format!("curl -so /dev/null $SITE/files/{file}; exec sleep 600");
        let run = Background(site.confined(INSPECTED, &script).spawn().unwrap());
        let supervisor = Process::of(run.0.id());
        supervisor.wait_for("sleep");
        ["cd:gateway", "cd:courier"]
            .map(|name| mebibytes(&supervisor.wait_for(name).status("VmHWM")))
            .iter()
            .sum()
    });
    row("Peak memory of gateway and courier, for 1 GB", large, "MiB")
        .beside("100 MB", small)
        .print();
}
