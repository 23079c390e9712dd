//! Compiling and applying seccomp filters. The rules are in `syscalls.rs`.

use std::collections::BTreeMap;
use std::io;

use cofferdam_protocol::confinement::{Layers, Profile};
use cofferdam_protocol::setup::{SetupError, Step};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

use crate::syscalls as rules;
use crate::syscalls::{Argument, Rule};

const REFUSE: SeccompAction = SeccompAction::Errno(libc::EPERM as u32);

/// The Landlock ABI from which the host's Unix sockets are out of reach.
pub const LANDLOCK_SHUTS_SOCKETS: u32 = 9;

/// Applies the filter of `profile` to this process.
pub fn restrict(layers: Layers, profile: Profile) -> Result<(), SetupError> {
    let (memory, messages, files) = (rules::MEMORY, rules::MESSAGES, rules::FILES);
    match profile {
        _ if !layers.seccomp => Ok(()),
        Profile::Messages => apply(&[memory, messages], SeccompAction::Allow, REFUSE),
        Profile::Files => apply(&[memory, messages, files], SeccompAction::Allow, REFUSE),
        Profile::Trees => apply(
            &[memory, messages, files, rules::TREES],
            SeccompAction::Allow,
            REFUSE,
        ),
        Profile::Dialer => apply(
            &[memory, messages, files, rules::DIALING],
            SeccompAction::Allow,
            REFUSE,
        ),
        Profile::Monitor => {
            restrict(layers, Profile::Programs)?;
            apply(
                &[rules::ALREADY_DONE],
                SeccompAction::Errno(0),
                SeccompAction::Allow,
            )
        }
        Profile::Programs | Profile::NestedPrograms | Profile::ForkServer => {
            let mut refused = vec![rules::DANGEROUS];
            refused.extend((profile != Profile::NestedPrograms).then_some(rules::NESTING));
            refused.extend((profile == Profile::Programs).then_some(rules::JOINING));
            if !layers.namespaces {
                let is_old = cofferdam_sys::privilege::landlock_abi() < LANDLOCK_SHUTS_SOCKETS;
                refused.push(rules::SHARED_WITH_HOST);
                refused.extend(is_old.then_some(rules::HOST_SOCKETS));
            }
            apply(&refused, REFUSE, SeccompAction::Allow)
        }
    }
}

/// Has this process, and all that it starts, seem to be root. It gains no right by that.
/// It goes after [`restrict`]: where two filters answer a call, the later one's answer is given.
pub fn pretend_root() -> Result<(), SetupError> {
    apply(
        &[rules::ABSENT_AS_ROOT],
        SeccompAction::Errno(libc::EPROTONOSUPPORT as u32),
        SeccompAction::Allow,
    )?;
    apply(
        &[rules::AS_ROOT],
        SeccompAction::Errno(0),
        SeccompAction::Allow,
    )
}

/// Leaves this process no way to write a file that it has open for appending, except at the end.
pub fn restrict_to_appending(layers: Layers) -> Result<(), SetupError> {
    if !layers.seccomp {
        return Ok(());
    }
    apply(&[rules::OVERWRITING], REFUSE, SeccompAction::Allow)
}

/// Has this process and all that it starts stop for their tracer at each of `calls`.
pub fn stop_at(calls: impl IntoIterator<Item = i64>) -> Result<(), SetupError> {
    let rules: Vec<Rule> = calls.into_iter().map(|call| Rule(call, &[])).collect();
    apply(&[&rules], SeccompAction::Trace(0), SeccompAction::Allow)
}

/// Leaves this process ten calls: memory that it cannot run, and `sendmsg`. Any other kills it.
pub fn restrict_to_computing() -> Result<(), SetupError> {
    apply(
        &[rules::MEMORY],
        SeccompAction::Allow,
        SeccompAction::KillProcess,
    )
}

fn apply(
    groups: &[&[Rule]],
    on_match: SeccompAction,
    otherwise: SeccompAction,
) -> Result<(), SetupError> {
    let attempt = || -> Result<(), seccompiler::Error> {
        let is_lenient = otherwise != SeccompAction::KillProcess;
        let filter = SeccompFilter::new(
            merge(groups)?,
            otherwise,
            on_match,
            std::env::consts::ARCH.try_into()?,
        )?;
        let program = BpfProgram::try_from(filter)?;
        seccompiler::apply_filter(
            &[if is_lenient { &UNKNOWN_CALLS[..] } else { &[] }, &program].concat(),
        )
    };
    attempt()
        .map_err(io::Error::other)
        .step("apply a seccomp filter")
}

/// For seccompiler, a call with no cases always matches, so such a rule absorbs the others.
fn merge(groups: &[&[Rule]]) -> Result<BTreeMap<i64, Vec<SeccompRule>>, seccompiler::BackendError> {
    let mut merged = BTreeMap::<i64, Vec<SeccompRule>>::new();
    let all = || groups.iter().copied().flatten();
    for Rule(call, cases) in all() {
        for case in *cases {
            merged.entry(*call).or_default().push(SeccompRule::new(
                case.iter().map(condition).collect::<Result<_, _>>()?,
            )?);
        }
    }
    merged.extend(
        all()
            .filter(|rule| rule.1.is_empty())
            .map(|rule| (rule.0, Vec::new())),
    );
    Ok(merged)
}

fn condition(argument: &Argument) -> Result<SeccompCondition, seccompiler::BackendError> {
    let bits = |value: i32| u64::from(value as u32);
    let (index, comparison, value) = match *argument {
        Argument::Is(index, mask, value) => (index, SeccompCmpOp::MaskedEq(bits(mask)), value),
        Argument::IsNot(index, value) => (index, SeccompCmpOp::Ne, value),
    };
    SeccompCondition::new(index, SeccompCmpArgLen::Dword, comparison, bits(value))
}

/// Answers ENOSYS, which makes libraries fall back, to calls newer than the rules, to x32's, and to
/// `clone3`, whose flags seccomp cannot see. With this in front, a list of what to refuse is a list
/// of what to allow, at a tenth of the length and of the time to load. seccompiler has no ranges.
const UNKNOWN_CALLS: [sock_filter; 4] = {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
    const fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
        sock_filter {
            code: code as u16,
            jt,
            jf,
            k,
        }
    }
    [
        instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0, 0),
        instruction(BPF_JMP | BPF_JGT | BPF_K, rules::LAST_REVIEWED, 1, 0),
        instruction(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_clone3 as u32, 0, 1),
        instruction(
            BPF_RET | BPF_K,
            libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32,
            0,
            0,
        ),
    ]
};
