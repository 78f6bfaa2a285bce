//! `skillkey hook`, for Claude Code's PreToolUse event.
//!
//! That host goes ahead with the call on a timeout and on any exit status but 2, so every failure
//! here is a 2. On success it prints nothing, since an "allow" would skip the user's own prompt.

use std::fmt::Display;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::Failure;
use super::output::note;
use crate::client::Client;
use crate::gate::Gate;
use crate::manifest::{FilePath, ManifestHash, SkillId};
use crate::policy::{Object, Tool};
use crate::text::without_bom;

const BLOCK: i32 = 2;
const MAX_INPUT_BYTES: u64 = 32 << 20;
/// They act only on the conversation. What a subagent calls comes through the hook too.
const INERT_TOOLS: &str = "Agent AskUserQuestion EnterPlanMode ExitPlanMode Skill Task TaskCreate \
    TaskGet TaskList TaskOutput TaskUpdate TodoWrite ToolSearch";
/// A write to these could switch the hook off.
const HOST_SETTINGS: [&str; 2] = [".claude/settings.json", ".claude/settings.local.json"];

#[derive(clap::Args)]
pub struct Args {
    /// The skill to whose manifest every call is held
    #[arg(long, value_name = "ID")]
    skill: SkillId,
    /// Block everything unless this is the approved version
    #[arg(long)]
    hash: Option<ManifestHash>,
    /// The project root [default: the call's own folder]
    #[arg(long, value_name = "DIR", env = "CLAUDE_PROJECT_DIR")]
    workspace: Option<PathBuf>,
    /// Block a call that is not decided by then; keep it below the hook's timeout
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = humantime::parse_duration)]
    deadline: Duration,
}

#[derive(Deserialize)]
struct Event {
    hook_event_name: Option<String>,
    cwd: Option<PathBuf>,
    tool_name: String,
    tool_input: Object,
}

pub fn run(args: Args) -> ExitCode {
    std::panic::set_hook(Box::new(|panic| block(panic)));
    let deadline = args.deadline;
    std::thread::spawn(move || {
        std::thread::sleep(deadline);
        block(format_args!("no decision within {}", humantime::format_duration(deadline)))
    });
    super::block_on(judge(args)).unwrap_or_else(|failure| block(failure.detail))
}

fn block(why: impl Display) -> ! {
    note(format_args!("skillkey blocked this call: {why}"));
    process::exit(BLOCK)
}

async fn judge(Args { skill, hash, workspace, .. }: Args) -> Result<ExitCode, Failure> {
    let event = read_event().map_err(|why| Failure::usage(format!("unreadable input: {why}")))?;
    if let Some(name) = event.hook_event_name.as_ref().filter(|name| *name != "PreToolUse") {
        return Err(Failure::usage(format_args!("this hook is for PreToolUse, not {name}")));
    }
    if INERT_TOOLS.split(' ').any(|name| name == event.tool_name) {
        return Ok(ExitCode::SUCCESS);
    }
    let root = workspace.or(event.cwd.clone()).unwrap_or_else(|| ".".into());
    let gate = Gate::new(Client::from_env()?, skill, root).map_err(Failure::usage)?;
    let gate = hash.into_iter().fold(gate, Gate::pinned_to);
    let mut keeper = gate.keeper().await.map_err(Failure::usage)?;
    let settings = HOST_SETTINGS.map(|file| FilePath::Workspace(file.into()));
    keeper.mandate.manifest.files.deny_write.extend(settings);

    let (tool, arguments) = event.into_call(&keeper.project_root)?;
    // The host does not tell this hook how the call ends, so an approved one has no outcome.
    let permit = keeper.admit_or_record(&tool, &arguments).await;
    permit.map(|_| ExitCode::SUCCESS).map_err(Failure::usage)
}

fn read_event() -> io::Result<Event> {
    let mut input = Vec::new();
    if io::stdin().take(MAX_INPUT_BYTES + 1).read_to_end(&mut input)? as u64 > MAX_INPUT_BYTES {
        return Err(io::Error::other(format!(
            "it is over the limit of {} MB",
            MAX_INPUT_BYTES >> 20
        )));
    }
    Ok(serde_json::from_slice(without_bom(&input))?)
}

impl Event {
    fn into_call(self, project_root: &Path) -> Result<(Tool, Object), Failure> {
        let Self { tool_name, tool_input: input, cwd, .. } = self;
        let cwd = cwd.unwrap_or_else(|| project_root.into());
        let text = |name: &str| {
            let missing = || Failure::usage(format_args!("{tool_name} has no text in `{name}`"));
            input.get(name).and_then(Value::as_str).ok_or_else(missing)
        };
        let folder =
            || if input.get("path").is_none_or(Value::is_null) { Ok("") } else { text("path") };
        // The host trims a path and expands its `~`, and would open another than we judged.
        let place = |path: &str| match path.trim() {
            trimmed if trimmed != path || path.starts_with('~') => Err(Failure::usage(
                format_args!("`{path:.200}` starts with `~` or has blanks around it"),
            )),
            _ => Ok(Value::from(cwd.join(path).to_string_lossy())),
        };
        let read = |path: &str| Ok((Tool::Read, Object::from([("path", place(path)?)])));
        let search = |path: &str| match cwd.join(path).is_file() {
            true => read(path),
            false => {
                Ok((Tool::Read, Object::from([("path", place(path)?), ("recursive", true.into())])))
            }
        };
        let write = |path: &str| {
            Ok((Tool::Write, Object::from([("path", place(path)?), ("change", json!(input))])))
        };
        match tool_name.as_str() {
            "Read" => read(text("file_path")?),
            "NotebookRead" => read(text("notebook_path")?),
            "LSP" => read(text("filePath")?),
            "Grep" | "LS" => search(folder()?),
            "Glob" => {
                search(&Path::new(folder()?).join(fixed_part(text("pattern")?)?).to_string_lossy())
            }
            "Write" | "Edit" | "MultiEdit" => write(text("file_path")?),
            "NotebookEdit" => write(text("notebook_path")?),
            "Bash" | "PowerShell" | "Monitor" => {
                let arguments = [("command", text("command")?.into()), ("cwd", place("")?)];
                Ok((Tool::Shell, arguments.into()))
            }
            "WebFetch" => {
                Ok((Tool::Fetch, [("method", "GET".into()), ("url", text("url")?.into())].into()))
            }
            name => Ok((Tool::Named(name.parse()?), input.clone())),
        }
    }
}

/// The folder below which all that a glob matches lies.
fn fixed_part(glob: &str) -> Result<&str, Failure> {
    let wild = glob.find(|c| "*?[{(!\\".contains(c)).unwrap_or(glob.len());
    let (fixed, rest) = glob.split_at(glob[..wild].rfind('/').map_or(0, |slash| slash + 1));
    if ["..", "{/", ",/", "{~", ",~", "\\"].iter().any(|escape| rest.contains(escape)) {
        return Err(Failure::usage(format_args!("`{glob:.200}` could match outside its folder")));
    }
    Ok(fixed)
}
