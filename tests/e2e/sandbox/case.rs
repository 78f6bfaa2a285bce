//! A user's home and workspace, and skills to run there.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};
use std::sync::Arc;

use rustix::process::geteuid;
use tempfile::TempDir;

use crate::support::{BINARY, Outcome, Process, Run, World};

const NOBODY: u32 = 65534;
const PROBES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/sandbox/probes");

pub const PATH: &str = "/usr/local/bin:/usr/bin:/bin";
pub const SHELL: &str = "shell: true\n";
pub const WRITER: &str = "shell: true\nfiles: {write: ['${WORKSPACE}']}\n";

pub struct Case {
    pub world: Arc<World>,
    /// `None` for whoever runs the tests.
    user: Option<u32>,
    root: TempDir,
}

pub fn as_each_user(test: impl Fn(&Case)) {
    let world = World::shared();
    for user in [None].into_iter().chain(geteuid().is_root().then_some(Some(NOBODY))) {
        eprintln!("as user {user:?}");
        test(&Case::new(world.clone(), user));
    }
}

impl Case {
    fn new(world: Arc<World>, user: Option<u32>) -> Self {
        let readable = Permissions::from_mode(0o755);
        let root = tempfile::Builder::new().permissions(readable).tempdir().unwrap();
        let case = Self { world, user, root };
        fs::create_dir_all(case.workspace()).unwrap();
        // Another user may be unable to reach the build folder.
        let link_or_copy = r#"ln "$0" "$1" || cp "$0" "$1""#;
        Command::new("sh").args(["-c", link_or_copy, BINARY]).arg(case.binary()).run().exits(0);
        case
    }

    pub fn is_root(&self) -> bool {
        self.user.is_none() && geteuid().is_root()
    }

    pub fn binary(&self) -> PathBuf {
        self.root.path().join("skillkey")
    }

    pub fn home(&self) -> PathBuf {
        self.root.path().join("home")
    }

    pub fn workspace(&self) -> PathBuf {
        self.home().join("work")
    }

    /// Relative to the workspace.
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.workspace().join(path)).unwrap()
    }

    /// Outside any sandbox, as the case's user, in the workspace.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", PATH).env("HOME", self.home());
        command.env("SKILLKEY_ADDR", &self.world.api.address);
        command.env("SKILLKEY_TOKEN", &self.world.api.token);
        command.current_dir(self.workspace()).stdin(Stdio::null());
        if let Some(user) = self.user {
            let owner = format!("{user}:{user}");
            Command::new("chown").args(["-hR", &owner]).arg(self.home()).run().exits(0);
            command.uid(user).gid(user);
        }
        command
    }

    #[track_caller]
    pub fn on_host(&self, script: &str) -> String {
        self.command("sh").args(["-ec", script]).run().exits(0).stdout
    }

    /// Every name in the home, with its kind and mode, and every file's content.
    pub fn inventory(&self) -> String {
        self.on_host("cd ~; find . -printf '%p %y %m %l\n' -type f -exec cksum {} + | sort")
    }

    /// An approved skill that holds the probes. `$HOME` in the manifest is the user's.
    #[track_caller]
    pub fn skill(&self, manifest: &str) -> Skill<'_> {
        let id = format!("s{}", skillkey::secret::random_hex::<6>());
        let dir = self.root.path().join(&id);
        Command::new("cp").args(["-r", PROBES]).arg(&dir).run().exits(0);
        let manifest = manifest.replace("$HOME", self.home().to_str().unwrap());
        fs::write(dir.join("permissions.yaml"), manifest).unwrap();
        fs::write(dir.join("SKILL.md"), "A test\n").unwrap();
        Command::new("chmod").args(["-R", "a+rX"]).arg(&dir).run().exits(0);
        self.world.approve(&dir);
        Skill { case: self, id, dir }
    }
}

pub struct Skill<'a> {
    case: &'a Case,
    pub id: String,
    pub dir: PathBuf,
}

impl Skill<'_> {
    pub fn with(&self, options: &[&str], command: &[&str]) -> Command {
        let mut run = self.case.command(self.case.binary());
        run.arg("run").arg(&self.dir).args(options).arg("--").args(command);
        run
    }

    pub fn run(&self, command: &[&str]) -> Outcome {
        self.with(&[], command).run()
    }

    pub fn sh(&self, script: &str) -> Command {
        self.with(&[], &["sh", "-ec", script])
    }

    /// Runs `probes/FILE.py CHECK ARGUMENTS…`, which fails by an assertion.
    pub fn probe(&self, file: &str, arguments: &[&str]) -> Command {
        let mut command = self.with(&[], &["python3", &format!("$SKILL_DIR/{file}.py")]);
        command.args(arguments);
        command
    }

    #[track_caller]
    pub fn passes(&self, file: &str, arguments: &[&str]) -> Outcome {
        self.probe(file, arguments).run().exits(0).says("passed")
    }

    /// The ledger's refusals, as text.
    pub fn blocked(&self) -> String {
        let entries = self.case.world.ledger(&format!("skill_id={}&kind=access_blocked", self.id));
        serde_json::to_string(&entries).unwrap()
    }
}

/// A run that has printed `ready`.
pub struct Running {
    pub process: Process,
    output: BufReader<ChildStdout>,
}

impl Running {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let mut process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).start();
        let output = BufReader::new(process.0.stdout.take().unwrap());
        let mut running = Self { process, output };
        assert_eq!(running.line(), "ready\n");
        running
    }

    /// Empty once every process has closed the stream.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line
    }

    pub fn go_on(&mut self) {
        // The run may be over.
        let _ = self.process.0.stdin.as_ref().unwrap().write_all(b"\n");
    }

    /// The status, and what was printed until no process held the stream.
    pub fn finish(mut self) -> (Option<i32>, String) {
        let mut rest = String::new();
        self.output.read_to_string(&mut rest).unwrap();
        eprint!("{}", io::read_to_string(self.process.0.stderr.take().unwrap()).unwrap());
        (self.process.0.wait().unwrap().code(), rest)
    }

    #[track_caller]
    pub fn passes(mut self) {
        self.go_on();
        assert_eq!(self.finish(), (Some(0), "passed\n".to_owned()));
    }
}

pub fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}
