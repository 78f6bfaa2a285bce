//! The commit of a project, and whatever in its work tree differs from it.
//!
//! A skill may have written the repository's settings, by which `git status` starts programs, and
//! its index, by which it overlooks files. So the repository is only asked where things are, and
//! the comparison runs in an empty one that borrows its objects.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::json;

use super::files;
use crate::policy::Object;

/// Not the caller's, on which a skill may be able to write to a folder.
const PATH: &str = "/usr/bin:/usr/local/bin:/bin:/run/current-system/sw/bin";
const MAX_UNCOMMITTED: usize = 1000;

pub fn state(root: &Path) -> Result<Object, String> {
    let ask = "rev-parse --show-object-format --path-format=absolute --git-path objects \
               --show-toplevel --verify HEAD";
    let answer = run(git(root).args(ask.split(' ')))?;
    let answer = String::from_utf8_lossy(&answer);
    let [format, objects, top, commit] = answer.lines().collect::<Vec<_>>()[..] else {
        return Err("git's answer is not that of version 2.31 or later".into());
    };
    if !root.starts_with(top) {
        return Err(format!("the repository's work tree is {top}, which is not the project"));
    }

    let empty = tempfile::tempdir().map_err(|error| format!("no temporary folder: {error}"))?;
    run(git(empty.path()).args(["init", "--bare", "--template=", "--object-format", format]))?;
    let borrowing = || {
        let mut git = git(root);
        git.env("GIT_DIR", empty.path()).env("GIT_OBJECT_DIRECTORY", objects);
        git.env("GIT_WORK_TREE", top);
        git
    };
    run(borrowing().args(["read-tree", commit]))?;
    // A `.gitignore` can name itself, and one above the project reaches into it.
    let list = "ls-files -z --modified --others --exclude-standard --exclude=!.gitignore -- .";
    let above = root.ancestors().skip(1).take_while(|folder| folder.starts_with(top));
    let above = (1..=above.count()).map(|depth| "../".repeat(depth) + ".gitignore");
    let listed = run(borrowing().args(list.split(' ')).args(above))?;

    let paths: Vec<_> = listed.split(|&byte| byte == 0).filter(|path| !path.is_empty()).collect();
    if paths.len() > MAX_UNCOMMITTED {
        return Err(format!("over {MAX_UNCOMMITTED} files are neither committed nor ignored"));
    }
    let describe = |path: &[u8]| {
        let within = if path.starts_with(b"../") { Path::new(top) } else { root };
        let hash = files::hash(within, &root.join(OsStr::from_bytes(path)));
        let hash = hash.map_or_else(|why| json!(why.to_string()), |digest| json!(digest));
        (str::from_utf8(path).map_or_else(|_| path.escape_ascii().to_string(), Into::into), hash)
    };
    let uncommitted: BTreeMap<_, _> = paths.into_iter().map(describe).collect();
    Ok(Object::from([("git_commit", commit.into()), ("uncommitted", json!(uncommitted))]))
}

fn git(folder: &Path) -> Command {
    let mut git = Command::new("git");
    git.env_clear().envs([("PATH", PATH), ("GIT_CONFIG_NOSYSTEM", "1")]);
    git.current_dir(folder).args(["-c", "safe.directory=*"]).stdin(Stdio::null());
    git
}

fn run(git: &mut Command) -> Result<Vec<u8>, String> {
    let output = git.output().map_err(|error| format!("cannot start git: {error}"))?;
    if !output.status.success() {
        return Err(format!("git says: {}", String::from_utf8_lossy(&output.stderr).trim()));
    }
    Ok(output.stdout)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::manifest::Digest;

    #[test]
    fn an_uncommitted_gitignore_cannot_hide_itself() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        let commit = "-c user.name=Test -c user.email=test@example.com commit --allow-empty -m one";
        for line in ["init", commit] {
            run(git(&top).args(line.split(' '))).unwrap();
        }
        fs::create_dir(top.join("lib")).unwrap();
        fs::write(top.join("lib/new.py"), "").unwrap();
        let hash = Digest::of(b"*");
        for (file, root, listed) in [
            ("lib/.gitignore", top.clone(), "lib/.gitignore"),
            (".gitignore", top.clone(), ".gitignore"),
            (".gitignore", top.join("lib"), "../.gitignore"),
        ] {
            fs::write(top.join(file), "*").unwrap();
            assert_eq!(state(&root).unwrap()["uncommitted"], json!({listed: hash}));
            fs::remove_file(top.join(file)).unwrap();
        }
    }
}
