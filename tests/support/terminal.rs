//! An interactive shell on a terminal, as a person would have.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::processes::Process;
use super::{Background, Finish, Scene, binary};

pub struct Terminal {
    keyboard: File,
    screen: Arc<Mutex<String>>,
    pub device: std::path::PathBuf,
    pub shell: Background,
}

impl Terminal {
    /// In this shell, `$C` is the executable under test.
    pub fn open(scene: &Scene) -> Self {
        let size = nix::pty::Winsize {
            ws_row: 24,
            ws_col: 200,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        let pty = nix::pty::openpty(&size, None).unwrap();
        let device = nix::unistd::ttyname(&pty.slave).unwrap();
        let stream = || pty.slave.try_clone().unwrap();
        let mut shell = scene.program("setsid");
        shell
            .args(["--ctty", "bash", "--norc", "--noediting", "-i"])
            .env("PS1", "ready> ")
            .env("C", binary())
            .env("TERM", "xterm");
        let shell = Background(
            shell
                .stdin(stream())
                .stdout(stream())
                .stderr(stream())
                .spawn()
                .unwrap(),
        );

        let (keyboard, screen) = (File::from(pty.master), Arc::<Mutex<String>>::default());
        let (mut output, shown) = (keyboard.try_clone().unwrap(), screen.clone());
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut bytes) {
                shown
                    .lock()
                    .unwrap()
                    .push_str(&String::from_utf8_lossy(&bytes[..length]));
            }
        });
        let terminal = Self {
            keyboard,
            screen,
            device,
            shell,
        };
        terminal.expect("ready> ");
        terminal
    }

    pub fn press(&self, keys: &str) -> &Self {
        (&self.keyboard).write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Presses Ctrl-C once `sleep` is running. dash loses one that comes while it starts a program.
    #[track_caller]
    pub fn interrupt_sleep(&self) -> &Self {
        Process::of(self.shell.0.id()).wait_for("sleep");
        self.press("\x03")
    }

    /// Waits for `text` on the screen, and forgets everything up to its end.
    #[track_caller]
    pub fn expect(&self, text: &str) -> &Self {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let mut screen = self.screen.lock().unwrap();
            if let Some(start) = screen.find(text) {
                screen.drain(..start + text.len());
                return self;
            }
            assert!(Instant::now() < deadline, "no {text:?} in {screen:?}");
            drop(screen);
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn stty(&self, scene: &Scene, settings: &[&str]) -> String {
        scene
            .program("stty")
            .arg("-F")
            .arg(&self.device)
            .args(settings)
            .outcome()
            .succeeds()
            .out
    }
}
