//! Starting bubblewrap, and explaining why it would not start.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use rustix::thread::clear_ambient_capability_set;

use super::paths::is_program;
use super::{During, Error, HOST_DIR, init, system, toolchains};
use crate::sys;

const NAMESPACES: [&str; 6] = [
    "--unshare-all",
    "--unshare-user",
    "--hostname",
    "skillkey",
    "--as-pid-1",
    "--die-with-parent",
];

/// Init's, and only within the new namespaces: to mount, to bind ports 53 and 443, to read the
/// arguments of held system calls, and to take all four away from the command.
const CAPABILITIES: [&str; 4] =
    ["CAP_SYS_ADMIN", "CAP_NET_BIND_SERVICE", "CAP_SYS_PTRACE", "CAP_SETPCAP"];

/// The system's copy goes first, as a skill may be able to write to a folder on `PATH`.
pub fn locate() -> Result<PathBuf, Error> {
    let folders = ["/usr/bin", "/usr/local/bin"].map(PathBuf::from).into_iter();
    let mut candidates = folders.chain(toolchains::host_path()).map(|folder| folder.join("bwrap"));
    candidates.find(|path| is_program(path)).ok_or_else(|| {
        Error::new(
            "bubblewrap (bwrap) is not installed",
            "install your system's bubblewrap package",
        )
    })
}

/// The running bubblewrap, which ends when init does.
pub struct Bwrap(Child);

impl Bwrap {
    /// Also returns the socket to init.
    pub fn spawn() -> Result<(Self, OwnedFd), Error> {
        let (ours, theirs) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
                .during("make a socket pair")?;
        let mut command = Command::new(locate()?);
        command.args(NAMESPACES).args(["--cap-drop", "ALL"]);
        command.args(CAPABILITIES.iter().flat_map(|capability| ["--cap-add", capability]));
        for folder in system::FOLDERS {
            match fs::read_link(folder) {
                Ok(target) => command.arg("--symlink").arg(target).arg(folder),
                Err(_) => command.args(["--ro-bind-try", folder, folder]),
            };
        }
        command.args(["--proc", "/proc", "--dev-bind", "/", HOST_DIR, "--chdir", "/"]);
        // Init gets the real standard streams later. Until then they carry the socket, this very
        // program (even if its file has been replaced since), and bubblewrap's complaints.
        let program = File::open("/proc/self/exe").during("open skillkey's own program")?;
        command.args(["--", "/proc/self/fd/1", init::ARGUMENT]);
        command.stdin(theirs).stdout(program).stderr(Stdio::piped());
        // Some desktop sessions hand one down, and bubblewrap will not start with any.
        clear_ambient_capability_set().during("drop inherited capabilities")?;
        // Otherwise Ctrl-C would end bubblewrap and leave the command no say.
        let child = sys::with_signals_blocked(|| command.env_clear().spawn());
        let child = child.during("start bubblewrap")?;
        Ok((Self(child), ours))
    }

    /// Why init is gone.
    pub fn failure(&mut self) -> Error {
        let mut said = String::new();
        if let Some(mut stderr) = self.0.stderr.take() {
            let _ = stderr.read_to_string(&mut said);
        }
        explain(said.trim(), Restriction::of_this_machine())
    }
}

impl Drop for Bwrap {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// What is known to stand in the way of user namespaces.
#[derive(Clone, Copy)]
enum Restriction {
    Container,
    AppArmor,
    Setting(&'static str, &'static str),
}

impl Restriction {
    fn of_this_machine() -> Option<Self> {
        let is = |setting: &str, value| {
            fs::read_to_string(Path::new("/proc/sys").join(setting.replace('.', "/")))
                .is_ok_and(|text| text.trim() == value)
        };
        let switches =
            [("user.max_user_namespaces", "10000"), ("kernel.unprivileged_userns_clone", "1")];
        if let Some((setting, value)) = switches.into_iter().find(|(setting, _)| is(setting, "0")) {
            Some(Self::Setting(setting, value))
        } else if ["/.dockerenv", "/run/.containerenv"].iter().any(|mark| Path::new(mark).exists())
            || std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
        {
            Some(Self::Container)
        } else {
            is("kernel.apparmor_restrict_unprivileged_userns", "1").then_some(Self::AppArmor)
        }
    }
}

fn explain(said: &str, restriction: Option<Restriction>) -> Error {
    let is_refusal = ["namespace", "not permitted", "Permission denied"]
        .iter()
        .any(|words| said.contains(words));
    let (cause, fix) = match restriction.filter(|_| is_refusal) {
        _ if said.contains("mount proc") => (
            "parts of /proc are masked, as in a container, so the sandbox cannot have its own",
            "start the container with `--security-opt systempaths=unconfined` \
             (Kubernetes: `procMount: Unmasked`)"
                .to_owned(),
        ),
        _ if said.contains("remount recursively") || said.contains("apply mount flags") => (
            "one of this machine's mounts is out of reach, and bubblewrap visits them all",
            "unmount it, mount it `nosuid`, or use bubblewrap 0.13 or later".to_owned(),
        ),
        _ if said.contains("setuid") || said.contains("--cap-add") => (
            "this bubblewrap is setuid, and so keeps no capabilities for the sandbox's init",
            "install a bubblewrap that uses user namespaces".to_owned(),
        ),
        Some(Restriction::Setting(setting, value)) => {
            ("user namespaces are switched off", format!("run `sysctl {setting}={value}` as root"))
        }
        Some(Restriction::Container) => (
            "this container refuses user namespaces or mounts in them",
            "start it with `--security-opt seccomp=PROFILE --security-opt systempaths=unconfined`, \
             where the seccomp profile also allows namespaces and mounts (\"Containers\" in \
             docs/sandbox.md has it); `--privileged` is not needed"
                .to_owned(),
        ),
        Some(Restriction::AppArmor) => (
            "AppArmor allows user namespaces only to programs that have a profile",
            "copy deploy/apparmor/skillkey to /etc/apparmor.d/ and run \
             `apparmor_parser -r /etc/apparmor.d/skillkey` as root"
                .to_owned(),
        ),
        None => (
            "the sandbox did not start",
            "use Linux 5.15 and bubblewrap 0.6 or later, with user namespaces".to_owned(),
        ),
    };
    Error::new(format!("{cause} ({said})"), fix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_known_obstacle_gets_its_own_fix() {
        use Restriction::*;
        let no_namespace = "bwrap: No permissions to create new namespace";
        let cases = [
            ("bwrap: setting up uid map: Permission denied", Some(AppArmor), "apparmor_parser"),
            ("bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted", Some(AppArmor), ".d/"),
            (no_namespace, Some(Container), "seccomp profile"),
            (no_namespace, Some(Setting("a.b", "1")), "sysctl a.b=1"),
            ("bwrap: Can't mount proc on /proc: Operation not permitted", None, "systempaths"),
            ("bwrap: Unable to remount recursively with correct flags", None, "nosuid"),
            ("bwrap: Unknown option --as-pid-1", Some(Container), "bubblewrap 0.6"),
        ];
        for (said, restriction, fix) in cases {
            let error = explain(said, restriction);
            assert!(error.cause.contains(said) && error.fix.contains(fix), "{error}");
        }
    }
}
