//! Making the guest's terminal like the monitor's.

use std::io;
use std::os::fd::OwnedFd;

use cofferdam_protocol::vm::Modes;
use cofferdam_sys::terminal::{resize, size};
use nix::sys::termios::{
    ControlFlags, InputFlags, LocalFlags, OutputFlags, SetArg, cfmakeraw, tcgetattr, tcsetattr,
};

/// Returns the settings of the monitor's `terminal`, and leaves it passing bytes unchanged.
pub fn hand_over(terminal: &OwnedFd) -> io::Result<Modes> {
    let mut modes = tcgetattr(terminal)?;
    let flags = [
        modes.input_flags.bits(),
        modes.output_flags.bits(),
        modes.control_flags.bits(),
        modes.local_flags.bits(),
    ];
    let keys = modes.control_chars.into();
    cfmakeraw(&mut modes);
    tcsetattr(terminal, SetArg::TCSANOW, &modes)?;
    Ok(Modes {
        flags,
        keys,
        size: size(terminal)?,
    })
}

pub fn take_over(
    master: &OwnedFd,
    Modes {
        flags: [input, output, control, local],
        keys,
        size,
    }: Modes,
) -> io::Result<()> {
    let mut modes = tcgetattr(master)?;
    modes.input_flags = InputFlags::from_bits_retain(input);
    modes.output_flags = OutputFlags::from_bits_retain(output);
    modes.control_flags = ControlFlags::from_bits_retain(control);
    modes.local_flags = LocalFlags::from_bits_retain(local);
    modes
        .control_chars
        .iter_mut()
        .zip(keys)
        .for_each(|(own, key)| *own = key);
    tcsetattr(master, SetArg::TCSANOW, &modes)?;
    resize(master, size)
}
