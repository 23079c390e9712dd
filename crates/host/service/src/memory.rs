//! How much memory is left for further sandboxes.

use std::fs;
use std::path::Path;

/// For cgroups v2 and v1: a container's own cgroup, the file with its limit, and the lines of
/// `memory.stat` that count what the kernel cannot take back.
const CONTAINER: [(&str, &str, &[&str]); 2] = [
    (
        "sys/fs/cgroup",
        "memory.max",
        &["anon", "shmem", "slab_unreclaimable", "pagetables"],
    ),
    (
        "sys/fs/cgroup/memory",
        "memory.limit_in_bytes",
        &["total_rss", "total_shmem"],
    ),
];

/// In bytes. In a container, `/proc/meminfo` is the machine's, so the container's limit counts too.
pub fn available() -> Option<u64> {
    available_beneath(Path::new("/"))
}

fn available_beneath(root: &Path) -> Option<u64> {
    let machine = fs::read_to_string(root.join("proc/meminfo")).ok();
    let machine = machine.and_then(|text| Some(number(&text, "MemAvailable:")? << 10));
    let container = CONTAINER.iter().filter_map(|(cgroup, limit, counted)| {
        let read = |name| fs::read_to_string(root.join(cgroup).join(name)).ok();
        let limit: u64 = read(*limit)?.trim().parse().ok()?;
        let counts = read("memory.stat")?;
        let used = counted
            .iter()
            .filter_map(|name| number(&counts, name))
            .sum();
        Some(limit.saturating_sub(used))
    });
    container.chain(machine).min()
}

/// The word after `name`.
fn number(text: &str, name: &str) -> Option<u64> {
    let mut words = text.split_whitespace();
    words.find(|word| *word == name)?;
    words.next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_containers_limit_counts_and_its_page_cache_does_not() {
        let root = tempfile::tempdir().unwrap();
        let with = |path: &str, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
            available_beneath(root.path())
        };
        assert_eq!(
            with("proc/meminfo", "MemFree: 1 kB\nMemAvailable:   8 kB\n"),
            Some(8192)
        );
        with(
            "sys/fs/cgroup/memory.stat",
            "anon_thp 1\nanon 1000\nfile 3000\nshmem 200\n",
        );
        assert_eq!(with("sys/fs/cgroup/memory.max", "max\n"), Some(8192));
        assert_eq!(with("sys/fs/cgroup/memory.max", "5000\n"), Some(3800));
        assert_eq!(with("sys/fs/cgroup/memory.max", "1000\n"), Some(0));
    }
}
