//! `cloister share enrol`, `get` and `ls`.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::ensure;
use cloister_cli::{
    flags::{ProfileFlags, usage},
    output::Format,
};
use cloister_share::{Download, ObjectId, Reader, TreeOptions, printable};
use serde_json::json;
use tracing::{info, warn};

use super::{SYSTEM, StoreFlags, describe, progress, report, tree_progress};

#[derive(clap::Args)]
pub struct EnrolArgs {
    #[command(flatten)]
    profile: ProfileFlags,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct GetArgs {
    /// A group, or by itself an object's name, as `put` and `ls` print it
    #[arg(value_name = "GROUP|OBJECT")]
    group: String,
    /// The file's path in the group; with --all, the one folder to get
    path: Option<String>,
    /// Get every file of the group that I can read, as a tree below OUT
    #[arg(long, requires = "out")]
    all: bool,
    /// A file, a folder, or `-` for stdout. In a folder, a file gets its own name and replaces none [default: .]
    #[arg(short, long, value_name = "OUT")]
    out: Option<PathBuf>,
    /// With --all, overwrite local files that differ
    #[arg(long, requires = "all")]
    replace: bool,
    /// Take a version older than one that I have seen, a deleted file, or one that only a replaced key vouches for
    #[arg(long, conflicts_with = "all")]
    accept_older: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// [default: all in which I read]
    group: Option<String>,
    /// Only what is below this folder of the group
    folder: Option<String>,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    #[command(flatten)]
    store: StoreFlags,
    #[command(flatten)]
    profile: ProfileFlags,
    #[command(flatten)]
    format: Format,
}

impl Common {
    async fn reader(&self, accept_older: bool) -> anyhow::Result<Reader> {
        self.store.reader(&self.profile.load(SYSTEM)?, accept_older).await
    }
}

pub async fn enrol(args: EnrolArgs) -> anyhow::Result<()> {
    let profile = args.profile.load(SYSTEM)?;
    Reader::enrol(&profile).await?;
    let name = profile.grant().map_or("", |grant| &grant.name);
    Ok(args.format.print(format!("enrolled {name}"), json!({ "name": name }))?)
}

pub async fn get(args: GetArgs) -> anyhow::Result<()> {
    let out = args.out.clone().unwrap_or(".".into());
    let is_stdout = out == Path::new("-");
    if is_stdout && args.all {
        usage("--all saves a tree; give -o a folder");
    } else if is_stdout && args.common.format.json {
        usage("--json would mix with the file on stdout; give -o a path");
    } else if args.all {
        return get_tree(args, &out).await;
    }
    let download = find(&args).await?;
    let info = download.info().clone();
    let download = download.with_progress(progress(Some(info.size)));
    if is_stdout {
        let mut content = download.verified().await?;
        let copy = move || io::copy(&mut content, &mut io::stdout()).and(io::stdout().flush());
        return Ok(tokio::task::spawn_blocking(copy).await??);
    }
    let is_folder = out.is_dir() || out.as_os_str().as_encoded_bytes().ends_with(b"/");
    // A name that the user typed is kept as it is, even that of a dot file.
    let path = match (is_folder, args.path.as_ref().and_then(|path| Path::new(path).file_name())) {
        (true, Some(name)) => download.save_new(out.join(name)).await.map(|()| out.join(name))?,
        (true, None) => download.save_in(&out).await?,
        (false, _) => download.save(&out).await.map(|()| out)?,
    };
    // It may be this command's own stdout.
    if path.is_file() && !path.starts_with("/dev") {
        let ((_, mut json), path) = (describe(&info), path.to_string_lossy());
        let words = format!("wrote {}, version {}", printable(&path), info.version);
        json["file"] = path.into();
        args.common.format.print(words, json)?;
    }
    Ok(())
}

async fn find(args: &GetArgs) -> anyhow::Result<Download> {
    let reader = args.common.reader(args.accept_older);
    Ok(match (&args.path, args.group.parse::<ObjectId>()) {
        (Some(path), _) => {
            let reader = reader.await?.with_progress(tree_progress());
            reader.get_named(&args.group, path).await?
        }
        (None, Ok(object)) => reader.await?.get(object).await?,
        (None, Err(error)) => usage(&format!(
            "name a group and a file's path in it, or a group and --all, or an object; {error}"
        )),
    })
}

async fn get_tree(args: GetArgs, out: &Path) -> anyhow::Result<()> {
    let (progress, mut options) = (tree_progress(), TreeOptions::default());
    let reader = args.common.reader(false).await?.with_progress(progress.clone());
    (options.under, options.replace, options.progress) = (args.path, args.replace, Some(progress));
    let done = reader.get_tree(&args.group, out, &options).await?;
    drop((reader, options));
    report(&done, "saved", &args.common.format)
}

pub async fn list(ListArgs { group, folder, common }: ListArgs) -> anyhow::Result<()> {
    let reader = common.reader(false).await?;
    let reader = reader.with_progress(tree_progress());
    let listing = match &group {
        Some(group) => reader.list_folder(group, &folder.unwrap_or_default()).await?,
        None => reader.list().await?,
    };
    let lost = Vec::from_iter(listing.lost().map(|file| (&file.name, file.error(&reader))));
    drop(reader);
    let printed = (listing.files.iter().map(describe))
        .try_for_each(|(words, json)| common.format.print(words, json));
    lost.iter().for_each(|(name, error)| warn!("{}: {error}", printable(name)));
    listing.rejected.iter().for_each(|error| warn!("{error}"));
    ensure!(
        listing.rejected.is_empty(),
        "some objects in the store could not be verified, and are not listed"
    );
    if let Some(group) = group.filter(|_| listing.files.is_empty()) {
        info!("you can read no such files in a group `{group}`");
    }
    Ok(printed?)
}
