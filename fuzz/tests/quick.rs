//! Every oracle, on its seeds and on seeded mutations of them.

use std::panic::catch_unwind;
use std::sync::{Mutex, PoisonError};

use fastrand::Rng;

/// Some oracles count this process's descriptors.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

/// As large as a main thread's, which is where the broker runs.
const STACK_BYTES: usize = 8 << 20;

fn mutate(bytes: &mut Vec<u8>, seeds: &[Vec<u8>], random: &mut Rng) {
    let other = &seeds[random.usize(..seeds.len())];
    let (at, from) = (random.usize(..=bytes.len()), random.usize(..other.len()));
    let piece = &other[from..other.len().min(from + random.usize(1..12))];
    let end = |length: usize| bytes.len().min(at + length);
    let (range, with) = match random.u8(..6) {
        0 => (at..end(1), vec![random.u8(..)]),
        1 => (at..end(1), vec![random.u8(..8)]),
        2 => (at..end(1), vec![piece[0]]),
        3 => (at..end(piece.len()), piece.to_vec()),
        4 => (at..end(piece.len()), Vec::new()),
        _ => (at..at, piece.to_vec()),
    };
    bytes.splice(range, with);
}

fn run(check: fn(&[u8]), seeds: fn() -> Vec<Vec<u8>>, mutations: usize) {
    let _alone = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let (seeds, mut random) = (seeds(), Rng::with_seed(1));
    let mutated = seeds
        .iter()
        .cycle()
        .take(mutations)
        .cloned()
        .map(|mut bytes| {
            (0..random.u8(1..4)).for_each(|_| mutate(&mut bytes, &seeds, &mut random));
            bytes
        });
    for bytes in seeds.iter().cloned().chain([Vec::new()]).chain(mutated) {
        assert!(
            catch_unwind(|| check(&bytes)).is_ok(),
            "the input was b\"{}\"",
            bytes.escape_ascii()
        );
    }
}

macro_rules! quick {
    ($($target:ident: $mutations:literal),*) => {$(
        #[test]
        fn $target() {
            let work = || run(cofferdam_fuzz::$target::check, cofferdam_fuzz::$target::seeds, $mutations);
            let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
            assert!(thread.spawn(work).unwrap().join().is_ok());
        }
    )*};
}

quick!(
    archive: 500,
    audit: 500,
    broker: 200,
    client_rules: 3000,
    destinations: 5000,
    dns: 10_000,
    envelope: 3000,
    escapes: 10_000,
    frames: 2000,
    git_config: 300,
    git_edit: 100,
    git_index: 500,
    globs: 5000,
    hello: 3000,
    image_name: 5000,
    layer: 1000,
    link: 300,
    links: 3000,
    masking: 3000,
    policy: 1000,
    push: 1000,
    registry_challenge: 3000,
    rules: 2000,
    settings: 2000,
    small_texts: 3000,
    ssh_agent: 1000,
    target: 5000
);
