//! The file system that the command sees.
//!
//! A mount cannot guard a name in a writable folder: it needs a file to sit on, and falls off when
//! the host replaces that. So the command gets such a folder read-only, and init makes the changes
//! that are allowed through a writable mount that is attached nowhere.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::{io, mem};

use rustix::fs::{FileType, Mode, symlinkat};
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};
use rustix::process::umask;

use super::guards::Guards;
use super::mounts::{DEVICE, READ_ONLY, WRITABLE, attach, copy, ensure, in_memory, kind_of};
use crate::links::Trail;
use crate::runtime::sandbox::paths::pin;
use crate::runtime::sandbox::plan::{Content, Mounts, Plan, Writable, staged_name};
use crate::runtime::sandbox::{During, Error, HOST_DIR, OWN_DIR, SECRETS_DIR, SKILL_DIR};
use crate::sys;

pub struct View {
    pub mounts: Mounts,
    pub areas: BTreeMap<PathBuf, Area>,
    /// Write grants that do not exist yet. Each has a writable handle on the folder where its
    /// mount point goes, unless that folder is the host's own.
    awaited: BTreeMap<PathBuf, (Writable, Option<OwnedFd>)>,
    root: File,
    host: File,
}

/// A place where the command may write.
pub struct Area {
    /// On the writable mount. No handle on a folder there may ever reach the command.
    root: OwnedFd,
    pub at: PathBuf,
    pub guards: Guards,
    pub is_in_memory: bool,
    /// Whether the command's own mount is read-only.
    pub is_mediated: bool,
}

impl Area {
    /// `path` is as the command sees it. No symlink is followed.
    pub fn pin(&self, path: &Path) -> Result<OwnedFd, Errno> {
        match path.strip_prefix(&self.at).or(Err(Errno::XDEV))? {
            rest if rest.as_os_str().is_empty() => rustix::io::fcntl_dupfd_cloexec(&self.root, 0),
            rest => pin(&self.root, rest),
        }
    }
}

impl View {
    /// Takes the mounts out of the plan.
    pub fn build(plan: &mut Plan) -> Result<Self, Error> {
        let mut view = Self {
            mounts: Mounts(BTreeMap::new()),
            areas: BTreeMap::new(),
            awaited: BTreeMap::new(),
            root: File::open("/").during("open the sandbox's root")?,
            host: File::open(HOST_DIR).during("open the host's root")?,
        };
        let callers_mask = umask(Mode::from(0o022));
        let mut empties = Vec::new();
        for (at, content) in mem::take(&mut plan.mounts.0) {
            let placed = view.place(&at, &content, plan.limits.max_memory, &mut empties);
            placed.map_err(|error| {
                let cause = format!("cannot show {} to the skill: {error}", at.display());
                Error::new(cause, "check that you can reach it, or take it out of the manifest")
            })?;
            view.mounts.0.insert(at, content);
        }
        for (index, path) in plan.files.iter().enumerate() {
            view.place_file(index, path).during(format_args!("provide {}", path.display()))?;
        }
        view.finish(plan, &empties).during("seal the sandbox's file system")?;
        umask(callers_mask);
        Ok(view)
    }

    fn place(
        &mut self,
        at: &Path,
        content: &Content,
        memory: Option<u64>,
        empties: &mut Vec<OwnedFd>,
    ) -> Result<(), Errno> {
        match content {
            Content::ReadOnly => attach(&self.root, copy(self.source(at)?, READ_ONLY)?, at),
            Content::Writable(grant) => match self.grant(at, grant, !grant.guards.is_empty()) {
                Err(Errno::NOENT) => self.await_grant(at, grant),
                placed => placed,
            },
            Content::Symlink(target) => {
                ensure(&self.root, parent(at), FileType::Directory)?;
                symlinkat(target, &self.root, at)
            }
            Content::Empty => {
                let mount = in_memory(None)?;
                attach(&self.root, &mount, at).map(|()| empties.push(mount))
            }
            Content::Scratch => self.scratch(at, memory),
        }
    }

    fn source(&self, path: &Path) -> Result<OwnedFd, Errno> {
        let source = pin(&self.host, path)?;
        if kind_of(&source)?.is_symlink() { Err(Errno::LOOP) } else { Ok(source) }
    }

    fn grant(&mut self, at: &Path, grant: &Writable, is_mediated: bool) -> Result<(), Errno> {
        let source = self.source(&grant.source)?;
        let root = copy(&source, WRITABLE)?;
        match is_mediated {
            true => attach(&self.root, copy(&source, READ_ONLY)?, at),
            false => attach(&self.root, &root, at),
        }?;
        let guards = Guards::new(&grant.guards);
        let area = Area { root, at: at.to_owned(), guards, is_in_memory: false, is_mediated };
        self.areas.insert(at.to_owned(), area);
        Ok(())
    }

    fn scratch(&mut self, at: &Path, size: Option<u64>) -> Result<(), Errno> {
        let (root, guards) = (in_memory(size)?, Guards::default());
        attach(&self.root, &root, at)?;
        let area = Area { root, at: at.to_owned(), guards, is_in_memory: true, is_mediated: false };
        self.areas.insert(at.to_owned(), area);
        Ok(())
    }

    /// Making it now would litter, and only the skill knows whether it is a file or a folder.
    fn await_grant(&mut self, at: &Path, grant: &Writable) -> Result<(), Errno> {
        let folder = match self.mounts.shows_host(parent(at)) {
            true => None,
            false => Some(copy(ensure(&self.root, parent(at), FileType::Directory)?, WRITABLE)?),
        };
        self.awaited.insert(at.to_owned(), (grant.clone(), folder));
        Ok(())
    }

    fn place_file(&self, index: usize, path: &Path) -> io::Result<()> {
        let path = Trail::of(parent(path)).end.join(path.file_name().unwrap_or_default());
        let staged = Path::new(OWN_DIR).join(staged_name(index));
        if !self.mounts.shows_host(&path) && self.mounts.holding(parent(&path)).is_none() {
            fs::create_dir_all(parent(&path))?;
            return fs::rename(staged, path);
        }
        if !self.mounts.shows_host(&path) || path.symlink_metadata().is_ok() {
            attach(&self.root, copy(pin(&self.root, &staged)?, READ_ONLY)?, &path)?;
        }
        fs::remove_file(staged)
    }

    fn finish(&self, plan: &Plan, empties: &[OwnedFd]) -> io::Result<()> {
        // Programs find their terminal's name by looking through /dev.
        if let Some(Ok(terminal)) = plan.terminal.as_ref().map(|path| self.source(path)) {
            attach(&self.root, copy(terminal, DEVICE)?, Path::new("/dev/console"))?;
        }
        fs::remove_dir(parent(&Path::new(OWN_DIR).join(staged_name(0))))?;
        [SKILL_DIR, SECRETS_DIR].iter().try_for_each(fs::create_dir_all)?;
        if self.awaited.is_empty() {
            unmount(HOST_DIR, UnmountFlags::DETACH)?;
            fs::remove_dir(HOST_DIR)?;
        } else {
            // Only what is still mounted can be copied later.
            let lid = in_memory(None)?;
            sys::restrict_mount(&lid, READ_ONLY, false)?;
            attach(&self.root, lid, Path::new(HOST_DIR))?;
        }
        empties.iter().try_for_each(|mount| sys::restrict_mount(mount, READ_ONLY, false))?;
        // The files in /proc/sys obey root even without capabilities.
        sys::restrict_mount(File::open("/proc")?, READ_ONLY, true)?;
        Ok(sys::restrict_mount(&self.root, READ_ONLY, false)?)
    }

    /// A handle on the command's own mount, which may be given to it.
    pub fn pin(&self, path: &Path) -> Result<OwnedFd, Errno> {
        pin(&self.root, path)
    }

    pub fn area_of(&self, path: &Path) -> Option<&Area> {
        self.areas.get(self.mounts.holding(path)?.0)
    }

    /// Whether only init may open files for writing there. Landlock's rights flow down through
    /// mounts, so in an area above a read grant they would hold for the grant's named pipes too.
    pub fn withholds_writing(&self, area: &Area) -> bool {
        let mut read_only = self.mounts.0.iter().filter(|(_, it)| matches!(it, Content::ReadOnly));
        area.is_mediated || read_only.any(|(at, _)| at.starts_with(&area.at))
    }

    /// Whether there are changes that only init can make.
    pub fn needs_init(&self) -> bool {
        !self.awaited.is_empty() || self.areas.values().any(|area| self.withholds_writing(area))
    }

    /// Whether `path` is a write grant that does not exist yet, or a missing folder above one.
    pub fn awaits(&self, path: &Path, kind: FileType) -> bool {
        let leads_to_one = || self.awaited.keys().any(|grant| grant.starts_with(path));
        self.awaited.contains_key(path) || kind.is_dir() && leads_to_one() && !path.exists()
    }

    /// Has `make` create what [`Self::awaits`], given its folder on the host, and mounts it.
    pub fn deliver<T>(
        &mut self,
        path: &Path,
        make: impl FnOnce(OwnedFd) -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        let made = make(ensure(&self.host, parent(path), FileType::Directory)?);
        // The host may have been first.
        if let Ok(source) = self.source(path)
            && let Some((grant, folder)) = self.awaited.remove(path)
        {
            if let Some((folder, name)) = folder.zip(path.file_name()) {
                ensure(folder, Path::new(name), kind_of(source)?)?;
            }
            // Landlock's rules are fixed by now, so only init can write there.
            self.grant(path, &grant, true)?;
        }
        made
    }
}

pub fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
