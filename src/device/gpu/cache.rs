//! Keeps compiled kernels on disk. Whatever goes wrong here costs a compile, and nothing else.
//!
//! An entry is named by a hash of all that decides its contents, appears by an atomic rename, and starts
//! with a checksum. It is code that will run, so it is read only if this user alone could have written it.

use std::env;
use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

use parking_lot::{Condvar, Mutex};
use sha2::{Digest, Sha256};

use super::driver::Driver;
use crate::model::Result;

const MAX_BYTES: u64 = 256 << 20;
const MAX_ENTRIES: usize = 4096;

static CACHE: LazyLock<Cache> = LazyLock::new(|| {
    let chosen = env::var_os("SYCLET_CACHE").filter(|path| !path.is_empty()).map(PathBuf::from);
    Cache::new(chosen.or_else(|| Some(dirs::cache_dir()?.join("syclet"))).as_deref())
});

/// The image of `source`, from the cache or else from the compiler.
pub fn compiled(driver: &dyn Driver, source: &str, architecture: &str) -> Result<Vec<u8>> {
    CACHE.get_or_compile(&key(driver.compiler(), source, architecture), || driver.compile(source, architecture))
}

type Hash = [u8; 32];

fn hash(parts: &[&[u8]]) -> Hash {
    let framed = |hash: Sha256, part: &&[u8]| hash.chain_update((part.len() as u64).to_le_bytes()).chain_update(part);
    parts.iter().fold(Sha256::new(), framed).finalize().into()
}

fn key(compiler: &str, source: &str, architecture: &str) -> Hash {
    hash(&[compiler, source, architecture].map(str::as_bytes))
}

fn user() -> u32 {
    // SAFETY: the call takes nothing and cannot fail.
    unsafe { libc::geteuid() }
}

fn is_private(metadata: &Metadata) -> bool {
    metadata.uid() == user() && metadata.mode() & 0o077 == 0
}

struct Cache {
    /// A folder of our own within the chosen one, so that trimming it removes nobody else's files.
    folder: Option<PathBuf>,
    max_bytes: u64,
    max_entries: usize,
    /// What threads are compiling now. Another that wants the same waits for it.
    claimed: Mutex<Vec<Hash>>,
    released: Condvar,
}

struct Claim<'a>(&'a Cache, &'a Hash);

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.claimed.lock().retain(|key| key != self.1);
        self.0.released.notify_all();
    }
}

impl Cache {
    fn new(root: Option<&Path>) -> Self {
        Self {
            folder: root.and_then(|root| std::path::absolute(root.join(format!("kernels-{}", user()))).ok()),
            max_bytes: MAX_BYTES,
            max_entries: MAX_ENTRIES,
            claimed: Mutex::default(),
            released: Condvar::new(),
        }
    }

    fn get_or_compile(&self, key: &Hash, compile: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        let _claim = self.claim(key);
        if let Some(image) = self.read(key) {
            return Ok(image);
        }
        let image = compile()?;
        // A full or read-only folder only means compiling again next time.
        let _ = self.write(key, &image);
        Ok(image)
    }

    fn claim<'a>(&'a self, key: &'a Hash) -> Claim<'a> {
        let mut claimed = self.claimed.lock();
        self.released.wait_while(&mut claimed, |claimed| claimed.contains(key));
        claimed.push(*key);
        Claim(self, key)
    }

    fn private_folder(&self) -> Option<&Path> {
        self.folder.as_deref().filter(|path| path.symlink_metadata().is_ok_and(|it| it.is_dir() && is_private(&it)))
    }

    fn entry(&self, key: &Hash) -> Option<PathBuf> {
        Some(self.private_folder()?.join(key.iter().map(|byte| format!("{byte:02x}")).collect::<String>()))
    }

    fn read(&self, key: &Hash) -> Option<Vec<u8>> {
        let mut file = File::open(self.entry(key)?).ok()?;
        file.metadata().ok().filter(|metadata| is_private(metadata) && metadata.len() <= self.max_bytes)?;
        let (mut checksum, mut image) = (Hash::default(), Vec::new());
        file.read_exact(&mut checksum).and_then(|()| file.read_to_end(&mut image)).ok()?;
        // The time of last use decides what is trimmed. A read-only cache serves without it.
        let _ = file.set_modified(SystemTime::now());
        (checksum == hash(&[key, &image])).then_some(image)
    }

    fn write(&self, key: &Hash, image: &[u8]) -> io::Result<()> {
        let folder = self.folder.as_ref().ok_or(io::ErrorKind::NotFound)?;
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let entry = self.entry(key).ok_or(io::ErrorKind::PermissionDenied)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&hash(&[key, image]))?;
        file.write_all(image)?;
        file.persist(entry)?;
        self.trim(folder)
    }

    /// Removes the files longest unused, those left by a killed writer among them, until the rest fit.
    fn trim(&self, folder: &Path) -> io::Result<()> {
        let describe = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), entry.path()))
        };
        let mut files: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(describe).collect();
        files.sort_unstable();
        let mut total = 0;
        for (newer, (_, bytes, path)) in files.iter().rev().enumerate() {
            total += bytes;
            if total > self.max_bytes || newer >= self.max_entries {
                // Another process may have removed it first.
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::PermissionsExt;
    use std::thread;
    use std::time::Duration;

    use tempfile::{TempDir, tempdir};

    use super::*;
    use crate::model::Error;

    fn fresh() -> (TempDir, Cache) {
        let root = tempdir().unwrap();
        let cache = Cache::new(Some(root.path()));
        (root, cache)
    }

    fn key_of(n: u8) -> Hash {
        key("compiler", &n.to_string(), "architecture")
    }

    /// Gets image `n`, checks it, and says whether that took a compile.
    fn had_to_compile(cache: &Cache, n: u8) -> bool {
        let mut ran = false;
        let image = cache.get_or_compile(&key_of(n), || {
            ran = true;
            Ok(vec![n; 1000])
        });
        assert_eq!(image.unwrap(), [n; 1000]);
        ran
    }

    #[test]
    fn a_later_process_does_not_compile_again() {
        let (root, cache) = fresh();
        assert_eq!(cache.read(&key_of(1)), None);
        assert!(had_to_compile(&cache, 1));
        assert!(!had_to_compile(&Cache::new(Some(root.path())), 1));
    }

    #[test]
    fn the_key_tells_apart_compiler_source_and_architecture() {
        let others = [key("x", "b", "c"), key("a", "x", "c"), key("a", "b", "x"), key("ab", "", "c")];
        assert!(!others.contains(&key("a", "b", "c")));
    }

    #[test]
    fn a_failed_compile_is_reported_and_not_kept() {
        let (_root, cache) = fresh();
        let failure = Error::device("no");
        assert_eq!(cache.get_or_compile(&key_of(1), || Err(failure.clone())), Err(failure));
        assert!(had_to_compile(&cache, 1));
    }

    #[test]
    fn a_damaged_short_or_misplaced_entry_is_replaced() {
        let (_root, cache) = fresh();
        assert!(had_to_compile(&cache, 1) && had_to_compile(&cache, 2));
        let [entry, other] = [1, 2].map(|n| cache.entry(&key_of(n)).unwrap());
        let whole = fs::read(&entry).unwrap();
        let mut flipped = whole.clone();
        flipped[500] ^= 1;
        for damaged in [&[], &whole[..16], &whole[..whole.len() - 1], &flipped, &fs::read(other).unwrap()] {
            fs::write(&entry, damaged).unwrap();
            assert!(had_to_compile(&cache, 1));
            assert!(!had_to_compile(&cache, 1));
        }
    }

    #[test]
    fn what_others_could_have_written_is_not_trusted() {
        let (_root, cache) = fresh();
        assert!(had_to_compile(&cache, 1));
        for path in [cache.entry(&key_of(1)).unwrap(), cache.folder.clone().unwrap()] {
            assert!(!had_to_compile(&cache, 1));
            fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
            assert!(had_to_compile(&cache, 1));
        }
    }

    #[test]
    fn a_folder_that_cannot_be_made_only_costs_compiles() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for cache in [Cache::new(Some(file.path())), Cache::new(None)] {
            assert!(had_to_compile(&cache, 1) && had_to_compile(&cache, 1));
        }
    }

    #[test]
    fn past_either_bound_the_longest_unused_entry_goes_and_nothing_else() {
        for (max_bytes, max_entries) in [(3500, MAX_ENTRIES), (MAX_BYTES, 3)] {
            let (root, cache) = fresh();
            let cache = Cache { max_bytes, max_entries, ..cache };
            let bystander = root.path().join("notes");
            fs::write(&bystander, [0; 5000]).unwrap();
            for n in 1..=3 {
                assert!(had_to_compile(&cache, n));
                let long_ago = SystemTime::UNIX_EPOCH + Duration::from_secs(n.into());
                File::open(cache.entry(&key_of(n)).unwrap()).unwrap().set_modified(long_ago).unwrap();
            }
            assert!(!had_to_compile(&cache, 1) && had_to_compile(&cache, 4));
            assert_eq!([1, 2, 3, 4].map(|n| cache.read(&key_of(n)).is_some()), [true, false, true, true]);
            assert!(bystander.exists());
        }
    }

    #[test]
    fn threads_that_want_one_kernel_compile_it_once() {
        let (_root, cache) = fresh();
        let compiles = Mutex::new(0);
        let slow = || {
            *compiles.lock() += 1;
            thread::sleep(Duration::from_millis(20));
            Ok(vec![1])
        };
        thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(|| cache.get_or_compile(&key_of(1), slow)))));
        assert_eq!(compiles.into_inner(), 1);
    }

    #[test]
    fn caches_that_write_and_trim_one_folder_at_once_give_whole_images() {
        let root = tempdir().unwrap();
        let churn = || {
            let cache = Cache { max_entries: 3, ..Cache::new(Some(root.path())) };
            (0..100).filter(|round| had_to_compile(&cache, round % 5)).count()
        };
        let compiles = thread::scope(|scope| [(); 4].map(|()| scope.spawn(churn)).map(|it| it.join().unwrap()));
        assert!(compiles.iter().sum::<usize>() >= 5);
    }
}
