//! Machines that lack a layer, imitated with seccomp and with mounts.

use std::collections::BTreeMap;
use std::process::Command;

use libc::{EPERM, c_long};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use super::case::{Case, SHELL, Skill, WRITER, as_each_user, text};
use super::processes::{check_own_group, check_sockets};
use crate::support::{Outcome, Run, eventually};

/// Runs the command where `call` fails, if its first argument passes the test.
fn failing(
    call: c_long,
    test: Option<(SeccompCmpOp, i32)>,
    error: i32,
    mut command: Command,
) -> Outcome {
    let rule = test.map(|(how, value)| {
        let condition = SeccompCondition::new(0, SeccompCmpArgLen::Dword, how, value as u64);
        SeccompRule::new(vec![condition.unwrap()]).unwrap()
    });
    let rules = BTreeMap::from([(call, Vec::from_iter(rule))]);
    let (fail, machine) = (SeccompAction::Errno(error as u32), std::env::consts::ARCH.try_into());
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, fail, machine.unwrap()).unwrap();
    let on_own_thread = move || {
        seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
        command.run()
    };
    std::thread::spawn(on_own_thread).join().unwrap()
}

fn without_landlock(command: Command) -> Outcome {
    failing(libc::SYS_landlock_create_ruleset, None, libc::ENOSYS, command)
}

/// Both `run` and `doctor` give the fix, and no token outlives the attempt.
#[track_caller]
fn assert_refused(case: &Case, fix: &str, machine: impl Fn(&[&str]) -> Outcome) {
    let Skill { id, dir, .. } =
        case.skill("credentials: {vault: [{path: secret/data/shared, capabilities: [read]}]}");
    assert_eq!(machine(&["run", text(&dir), "--", "echo", "ran"]).exits(125).says(fix).stdout, "");
    assert_ne!(machine(&["doctor"]).says(fix).status, 0);
    eventually("no token is live", || {
        let listed = case.world.api.get(&format!("credentials?skill_id={id}")).ok().to_string();
        !listed.contains("\"active\"") && !listed.contains("\"pending\"")
    });
}

fn skillkey(case: &Case, arguments: &[&str]) -> Command {
    let mut command = case.command(case.binary());
    command.args(arguments);
    command
}

/// A machine that is no container, with `changes` to its mounts.
fn remounted(case: &Case, changes: &str, arguments: &[&str]) -> Command {
    let script = format!(
        r#"exec bwrap --unshare-user $(for f in /*; do
            if [ -L $f ]; then echo --symlink $(readlink $f) $f; else echo --dev-bind $f $f; fi
        done) {changes} -- "$@""#
    );
    let mut command = case.command("sh");
    command.args(["-c", &script, "sh"]).arg(case.binary()).args(arguments);
    command
}

#[test]
fn a_container_with_default_options_gets_its_fix() {
    as_each_user(|case| {
        let new_user = (SeccompCmpOp::MaskedEq(libc::CLONE_NEWUSER as u64), libc::CLONE_NEWUSER);
        let calls = [(libc::SYS_clone, Some(new_user)), (libc::SYS_pidfd_getfd, None)];
        for (call, test) in calls {
            assert_refused(case, "seccomp=PROFILE", |arguments| {
                let mut command = skillkey(case, arguments);
                command.env("KUBERNETES_SERVICE_HOST", "cluster.test");
                failing(call, test.clone(), EPERM, command)
            });
        }
        assert_refused(case, "systempaths=unconfined", |arguments| {
            remounted(case, "--ro-bind /dev/null /proc/version", arguments).run()
        });
    });
}

#[test]
fn ubuntus_apparmor_restriction_gets_its_profile() {
    as_each_user(|case| {
        case.on_host(
            "mkdir ~/kernel; cd ~/kernel; cat /proc/sys/kernel/overflowuid | tee overflowuid >overflowgid
             echo 1 >apparmor_restrict_unprivileged_userns",
        );
        // There, too, bubblewrap first fails when it sets up the loopback device.
        let netlink = Some((SeccompCmpOp::Eq, libc::AF_NETLINK));
        assert_refused(case, "deploy/apparmor/skillkey", |arguments| {
            let command = remounted(case, "--ro-bind ~/kernel /proc/sys/kernel", arguments);
            failing(libc::SYS_socket, netlink.clone(), EPERM, command)
        });
    });
}

#[test]
fn without_landlock_a_run_that_needs_it_is_refused_and_others_are_confined() {
    as_each_user(|case| {
        assert_refused(case, "lsm=", |arguments| without_landlock(skillkey(case, arguments)));
        let sees_home = case.skill("shell: true\nfiles: {read: [$HOME]}");
        without_landlock(sees_home.sh("true")).exits(125).says("Landlock");

        let guards = ["every_route", "SOUL.md"];
        without_landlock(case.skill(WRITER).probe("guards", &guards)).exits(0);
        without_landlock(case.skill(SHELL).probe("kernel", &["no_privileges", "999"])).exits(0);
        check_own_group(case, without_landlock);
        check_sockets(case, without_landlock);
    });
}

#[test]
fn without_seccomp_nothing_starts() {
    as_each_user(|case| {
        for (error, fix) in [(libc::ENOSYS, "CONFIG_SECCOMP_FILTER"), (libc::EBUSY, "WSL")] {
            assert_refused(case, fix, |arguments| {
                failing(libc::SYS_seccomp, None, error, skillkey(case, arguments))
            });
        }
    });
}

#[test]
fn a_capability_that_the_session_hands_down_stops_nothing_and_reaches_no_skill() {
    as_each_user(|case| {
        // An ordinary user can come by one only in a user namespace.
        let session = "--user --map-user=1000 --map-group=1000 --keep-caps";
        let mut run = case.command("unshare");
        run.args(session.split(' ')).arg(case.binary()).arg("run").arg(case.skill(SHELL).dir);
        let status = run.args(["--", "cat", "/proc/self/status"]).run().exits(0);
        status.says("CapAmb:\t0000000000000000").says("CapPrm:\t0000000000000000");
    });
}
