//! The limits that docs/limits.md states.

/// The longest query, in bytes of UTF-8 after folding.
pub const MAX_QUERY: usize = 2000;
/// The longest query that is kept in the history, and the longest decoy.
pub const MAX_DECOY: usize = 256;
/// The last page of results that can be asked for.
pub const MAX_PAGE: u8 = 20;
/// The most decoys in one search.
pub const MAX_DECOYS: u8 = 15;
/// The decoys in a search that does not ask for a number.
pub const DEFAULT_DECOYS: u8 = 7;

/// The most results in an answer.
pub const MAX_HITS: usize = 50;
/// The longest title, in bytes. A longer one is cut.
pub const MAX_TITLE: usize = 256;
/// The longest snippet, in bytes. A longer one is cut.
pub const MAX_SNIPPET: usize = 512;
/// The longest link, in bytes. A result with a longer one is dropped.
pub const MAX_LINK: usize = 2048;
/// The most direct answers on a page. Each is cut as a snippet is.
pub const MAX_ANSWERS: usize = 3;
/// The most suggested queries on a page. One that is longer than a title is dropped.
pub const MAX_SUGGESTIONS: usize = 8;

/// The size to which every query is padded.
pub const QUERY_SIZE: usize = MAX_QUERY + 16;
/// The size to which every answer that decoys protect is padded.
pub const ANSWER_SIZE: usize = 40 << 10;

/// The most queries in the history.
pub const MAX_HISTORY: usize = 1_000_000;
/// The heap that the history takes, in bytes.
pub const MAX_HISTORY_BYTES: usize = 64_000_000;
/// The queries that a relay keeps, in memory, of those that it has carried for its peers.
pub const MAX_CARRIED: usize = 100_000;
/// The heap for the decoys of the latest searches, which a repeat gets again. There is as much again
/// for searches beyond their address's share of the history.
pub const MAX_SET_BYTES: usize = 24_000_000;
/// With fewer queries in the history, decoys are made of random words, and the user is told.
pub const SMALLEST_HISTORY: usize = 16;
/// What one client may add to a history of any size.
pub const SMALLEST_SHARE: usize = 8;

/// Searches under way at one proxy or relay.
pub const MAX_SEARCHES: usize = 256;
/// The most queries that wait for the engine to answer.
pub const MAX_ASKING: usize = 128;
/// The most queries that wait to be sent.
pub const MAX_QUEUED: usize = 4096;

/// The longest API key, in bytes.
pub const MAX_KEY: usize = 512;
/// Queries in one request to seed the history.
pub const MAX_SEED_BATCH: usize = 2000;

/// Relays that one relay is connected to, and seeds that it is given.
pub const MAX_PEERS: usize = 64;
/// The longest address of a relay, in bytes.
pub const MAX_ADDRESS: usize = 200;
