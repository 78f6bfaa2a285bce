//! What a skill sees.

use std::fs::{self, File};
use std::io::Write;
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixDatagram, UnixStream};

use rustix::net::{AddressFamily, SocketType, socket};

use super::case::{PATH, Running, SHELL, WRITER, as_each_user, text};
use crate::support::Run;

#[test]
fn only_declared_files_are_there() {
    as_each_user(|case| {
        case.on_host(
            "mkdir in out ~/data; for f in in/a undeclared ~/key ~/data/b; do echo x >$f; done",
        );
        let skill = case.skill(
            "shell: true\nfiles:\n  read: ['${WORKSPACE}/in', '${WORKSPACE}/absent', $HOME/data]\n  \
             write: ['${WORKSPACE}/out', $HOME/absent/too]",
        );
        let script = r#"
            echo $(ls . ..); cat in/a ../data/b; echo y >out/c; echo z >/tmp/d; echo z >~/e
            for f in undeclared ../key /etc/shadow /skillkey/host/etc; do [ ! -e $f ] || exit 3; done
            for f in in/a in/new new ../new /new /usr/new /etc/passwd /dev/new $SKILL_DIR/SKILL.md; do
                ! touch $f || exit 4
            done"#;
        let seen = skill.sh(script).run().exits(0).stdout;
        assert_eq!(seen, ".: in out ..: absent data work\nx\nx\n");
        assert_eq!(case.read("out/c"), "y\n");
        skill.sh("[ ! -e /tmp/d ]; [ ! -e ~/e ]").run().exits(0);
        assert_eq!(case.skill(SHELL).sh("ls -A").run().exits(0).stdout, "");
    });
}

#[test]
fn a_named_pipe_in_a_read_grant_takes_no_writes() {
    as_each_user(|case| {
        case.on_host("mkfifo pipe");
        let skill = case.skill("shell: true\nfiles: {read: ['${WORKSPACE}']}");
        skill
            .sh("echo own >/tmp/f; cat /tmp/f; echo x 1<>pipe")
            .run()
            .exits(2)
            .says("own")
            .says("denied");
    });
}

#[test]
fn the_snapshot_keeps_the_bytes_that_were_hashed() {
    as_each_user(|case| {
        let skill = case.skill(SHELL);
        let script = "echo ready; read _; cd $SKILL_DIR; [ ! -e late ]; cat SKILL.md";
        let mut run = Running::start(&mut skill.sh(script));
        fs::write(skill.dir.join("SKILL.md"), "changed").unwrap();
        fs::write(skill.dir.join("late"), "").unwrap();
        run.go_on();
        assert_eq!(run.finish(), (Some(0), "A test\n".to_owned()));
    });
}

#[test]
fn the_callers_variables_and_open_files_stay_outside() {
    as_each_user(|case| {
        let skill = case.skill("shell: true\nenv: {QUEUE: ops}");
        let mut run = skill.sh("cat /proc/*/environ /proc/*/cmdline || true");
        let seen = run.env("OTHER_KEY", "not-for-skills").env("LANG", "C").run().exits(0).stdout;
        assert!(seen.contains("QUEUE=ops\0") && seen.contains("LANG=C\0"), "{seen}");
        assert!(!seen.contains("not-for-skills") && !seen.contains(&case.world.api.token));

        let script = r#"exec 7</ 8>log; "$0" run "$1" -- ls /proc/self/fd"#;
        let mut shell = case.command("sh");
        let open = shell.args(["-c", script]).arg(case.binary()).arg(&skill.dir).run().exits(0);
        assert_eq!(open.stdout, "0\n1\n2\n3\n");
    });
}

#[test]
fn the_token_is_in_no_argument_and_no_file() {
    as_each_user(|case| {
        let skill = case.skill(
            "shell: true\ncredentials: {vault: [{path: secret/data/shared, capabilities: [read]}]}",
        );
        let mut run = Running::start(&mut skill.sh("echo ready; echo $VAULT_TOKEN; read _"));
        let token = run.line().trim().to_owned();
        assert!(token.len() > 20);
        let holds_token = |path: std::path::PathBuf| {
            String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).contains(&token)
        };
        let processes = || fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
        assert!(!processes().any(|process| holds_token(process.join("cmdline"))));
        assert_eq!(processes().filter(|process| holds_token(process.join("environ"))).count(), 1);
        assert_eq!(case.on_host("find ~ -type f"), "");
    });
}

#[test]
fn a_stream_gives_no_more_than_it_was_opened_for() {
    as_each_user(|case| {
        case.on_host("echo kept >input; : >output");
        let skill = case.skill(SHELL);
        let open = |name| File::open(case.workspace().join(name)).unwrap();
        let mut run = skill.sh("! echo lost >/dev/stdin || exit 3; cat /dev/stdin >/dev/stdout");
        let output = File::create(case.workspace().join("output")).unwrap();
        run.stdin(open("input")).stdout(output).run().exits(0);
        assert_eq!([case.read("input"), case.read("output")], ["kept\n"; 2]);
        skill.sh("true").stdin(open(".")).run().exits(125).says("is a folder");
    });
}

#[test]
fn a_socket_passes_as_a_stream_only_if_it_is_bound_to_its_peer_for_good() {
    as_each_user(|case| {
        let (skill, listener) = (case.skill(SHELL), TcpListener::bind("127.0.0.1:0").unwrap());
        let loose: [OwnedFd; 4] = [
            TcpStream::connect(listener.local_addr().unwrap()).unwrap().into(),
            UdpSocket::bind("127.0.0.1:0").unwrap().into(),
            UnixDatagram::pair().unwrap().0.into(),
            socket(AddressFamily::UNIX, SocketType::STREAM, None).unwrap(),
        ];
        for socket in loose {
            let as_output = skill.sh("true").stdout(socket.try_clone().unwrap()).run();
            for refused in [as_output, skill.sh("true").stdin(socket).run()] {
                refused.exits(125).says("the host's network");
            }
        }
        // As Node and systemd's journal give them.
        let (mut ours, theirs) = UnixStream::pair().unwrap();
        ours.write_all(b"through").unwrap();
        drop(ours);
        skill.sh("cat").stdin(OwnedFd::from(theirs)).run().exits(0).says("through");
    });
}

#[test]
fn a_home_that_the_manifest_names_is_kept_for_that_skill_alone() {
    as_each_user(|case| {
        let manifest = "shell: true\nfiles: {write: ['~'], deny_write: [~/fixed], read: [$HOME]}";
        let (one, other) = (case.skill(manifest), case.skill(manifest));
        one.sh("echo kept >~/note; ! touch ~/fixed").run().exits(0);
        one.sh("cat ~/note").run().exits(0).says("kept");
        assert_eq!(other.sh("find ~ .. -name note").run().exits(0).stdout, "");
    });
}

#[test]
fn a_write_grant_that_is_absent_is_the_skills_to_make() {
    for read in ["[]", "['${WORKSPACE}']"] {
        as_each_user(|case| {
            let skill = case.skill(&format!(
                "shell: true\nfiles:\n  read: {read}\n  \
                 write: ['${{WORKSPACE}}/a/out', '${{WORKSPACE}}/report']"
            ));
            let before = case.inventory();
            skill.sh("! touch other a/other; ! mkdir b; ! ln -s /tmp report").run().exits(0);
            assert_eq!(case.inventory(), before);
            let script = "mkdir -p a/out/deep; echo x >a/out/deep/f; echo y >report; \
                          cat a/out/deep/f >>report; ! touch a/other";
            skill.sh(script).run().exits(0);
            assert_eq!(case.read("report"), "y\nx\n");
        });
    }
}

#[test]
fn a_symlink_never_widens_a_grant() {
    as_each_user(|case| {
        case.on_host("mkdir -p ~/private/sub; echo key >~/private/key; ln -s ../private out");
        for grant in ["read: ['${WORKSPACE}/out']", "write: ['${WORKSPACE}/out/sub']"] {
            let skill = case.skill(&format!("shell: true\nfiles: {{{grant}}}"));
            skill.run(&["true"]).exits(125).says("symlink");
        }
        let script = "! cat out/key || exit 3; ! touch out/new || exit 4; ! ls out/";
        case.skill(WRITER).sh(script).run().exits(0);
        assert_eq!(case.on_host("ls ~/private"), "key\nsub\n");
    });
}

#[test]
fn home_and_root_are_no_default_workspace() {
    as_each_user(|case| {
        let skill = case.skill(WRITER);
        for folder in case.home().ancestors() {
            skill.sh("true").current_dir(folder).run().exits(125).says("--workspace");
        }
        let home = case.home();
        skill.with(&["--workspace", text(&home)], &["pwd"]).run().exits(0).says(text(&home));
        skill.with(&["--workspace", "/"], &["true"]).run().exits(125).says("cannot be granted");
        skill.with(&["--workspace", "absent"], &["true"]).run().exits(125).says("absent");
    });
}

#[test]
fn interpreters_in_the_home_work_without_the_rest_of_it() {
    as_each_user(|case| {
        case.on_host(
            r#"cd ~; echo key >key
            python3 -m venv --without-pip env
            echo 'print("from the virtualenv")' >$(echo env/lib/*/site-packages)/installed.py
            install_at() {
                mkdir -p $1/bin $1/$2 $1/lib; echo key >$1/settings; echo $3 >$1/lib/name
                printf '#!/bin/sh\ncat ${0%%/*}/../lib/name\n' >$1/bin/$3; chmod +x $1/bin/$3
            }
            install_at .nvm/versions/node/v20.1.0 include/node by-nvm
            install_at miniconda conda-meta by-conda
            install_at .pyenv/versions/3.9.10 lib/python3.9 by-pyenv
            : >.pyenv/versions/3.9.10/lib/python3.9/os.py
            mkdir .pyenv/shims; echo 3.9 >work/.python-version"#,
        );
        let folders =
            ["env/bin", ".nvm/versions/node/v20.1.0/bin", "miniconda/bin", ".pyenv/shims"];
        let path =
            folders.map(|folder| format!("{}/{folder}:", text(&case.home()))).concat() + PATH;
        let script =
            "python3 -m installed; by-nvm; by-conda; by-pyenv; find .. -name key -o -name settings";
        let seen = case.skill(SHELL).sh(script).env("PATH", &path).run().exits(0).stdout;
        assert_eq!(seen, "from the virtualenv\nby-nvm\nby-conda\nby-pyenv\n");
        let by_path = ["../env/bin/python", "-m", "installed"];
        case.skill("shell: false").run(&by_path).exits(0).says("from the virtualenv");
    });
}

#[test]
fn a_forged_virtualenv_shows_nothing_of_the_home() {
    as_each_user(|case| {
        case.on_host(
            "mkdir -p env/bin ~/private/bin; echo key >~/private/bin/key; chmod +x ~/private/bin/key
             echo home = ~/private/bin >env/pyvenv.cfg; ln -s ~/private env/lib
             ln -s ~/private/bin/key env/bin/python",
        );
        let path = format!("{}/env/bin:{PATH}", text(&case.workspace()));
        let skill = case.skill("shell: true\nbinaries: [python]");
        skill.sh("[ ! -e ../private ]").env("PATH", path).run().exits(0);
    });
}

#[test]
fn a_planted_link_shows_no_other_project() {
    let plants =
        ["ln -s ~/other/bin bin", "mkdir bin; ln -s ~/other/bin/python bin/python; : >pyvenv.cfg"];
    as_each_user(|case| {
        case.on_host("mkdir -p ~/other/bin; cd ~/other; : >pyvenv.cfg; : >bin/activate; cp /bin/true bin/python");
        let skill = case.skill("shell: true\nbinaries: [python]\nfiles: {write: [$HOME/out]}");
        for env in [case.workspace().join("env"), case.home().join("out/env")] {
            let env = text(&env);
            for plant in plants {
                case.on_host(&format!("rm -rf {env}; mkdir -p {env}; cd {env}; {plant}"));
                let path = format!("{env}/bin:{PATH}");
                skill.sh("[ ! -e ../other/bin/activate ]").env("PATH", path).run().exits(0);
            }
        }
    });
}

#[test]
fn a_virtualenv_in_the_workspace_brings_its_base_python() {
    as_each_user(|case| {
        case.on_host(
            "mkdir -p env/bin ~/base/bin ~/base/lib/python3; : >~/base/lib/python3/os.py
             cp /bin/true ~/base/bin/python3; ln -s ~/base/bin/python3 env/bin/python; : >env/pyvenv.cfg",
        );
        case.skill("shell: false").run(&["env/bin/python"]).exits(0);
    });
}

#[test]
fn only_a_folder_can_be_set_group_id() {
    as_each_user(|case| {
        case.on_host("mkdir out");
        for skill in [WRITER, "shell: true\nfiles: {write: ['${WORKSPACE}/out']}"] {
            let script = "cd out; : >file; mkdir folder; chmod 2755 folder; ! chmod 2755 file";
            case.skill(skill).sh(script).run().exits(0);
            assert_eq!(case.on_host("find out -perm -2000; rm -r out/*"), "out/folder\n");
        }
    });
}

#[test]
fn the_accounts_home_counts_when_the_variable_points_elsewhere() {
    as_each_user(|case| {
        case.on_host(
            "echo me:x:$(id -u):$(id -g)::$HOME:/bin/sh >passwd
             echo key >~/.vault-token; echo plain >~/notes",
        );
        let skill = case.skill("shell: true\nfiles: {read: [$HOME]}");
        let inner = skill.sh("cat ../notes; ! cat ../.vault-token");
        let run_in = |folder| {
            let mut run = case.command("bwrap");
            run.args(["--dev-bind", "/", "/", "--ro-bind"]).arg(case.workspace().join("passwd"));
            run.arg("/etc/passwd").arg(inner.get_program()).args(inner.get_args());
            run.env("HOME", "/nonexistent").current_dir(folder).run()
        };
        run_in(case.home()).exits(125).says("whole home");
        assert_eq!(run_in(case.workspace()).exits(0).stdout, "plain\n");
    });
}
