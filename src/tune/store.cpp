#include "tune/store.h"

#include <set>
#include <system_error>
#include <utility>

#include "support/cache_use.h"
#include "support/fail.h"
#include "support/files.h"
#include "support/trust.h"
#include "tune/database.h"
#include "tune/salvage.h"
#include "tune/tuning_text.h"

namespace rabbet::tune {
namespace {

namespace fs = std::filesystem;

// salvage.cpp knows these three columns.
constexpr const char* create_table =
    "CREATE TABLE tunings (key TEXT PRIMARY KEY, is_full INTEGER, tuning TEXT)";

constexpr const char* upsert = R"(
  INSERT INTO tunings VALUES (?1, ?2, ?3) ON CONFLICT (key)
  DO UPDATE SET is_full = ?2, tuning = ?3)";

constexpr const char* trim_and_commit = R"(
  DELETE FROM tunings WHERE rowid <= (SELECT max(rowid) FROM tunings) - 50000;
  COMMIT;)";

fs::path journal_of(const fs::path& database) {
  return database.native() + "-journal";
}

fs::path draft_of(const fs::path& database) {
  return database.native() + "-draft";
}

// Nothing if the row is damaged.
std::optional<cache::Tuning> parse_row(const std::string& key, const std::string& text) {
  try {
    cache::Tuning tuning = tuning_from_text(text);
    // A host's key need not be UTF-8, and then the text holds only an approximation of it.
    const bool has_same_key = std::exchange(tuning.key, key) == key || to_text(tuning) == text;
    return has_same_key ? std::optional(std::move(tuning)) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

cache::Tuning read_row(const std::string& key, const std::string& text) {
  std::optional<cache::Tuning> tuning = parse_row(key, text);
  if (!tuning) {
    throw DamagedDatabase("a row is not a tuning result");
  }
  return *std::move(tuning);
}

// False for a file whose first writer has not got as far as making the table.
bool has_table(const Database& database) {
  const bool found = !database.answer("SELECT 1 FROM sqlite_master WHERE name = 'tunings'").empty();
  // Under a header that wrongly asks for auto-vacuum, SQLite would write its maps over our pages.
  if (database.answer("PRAGMA auto_vacuum") != "0" ||
      (!found && std::stoll(database.answer("PRAGMA page_count")) > 1)) {
    throw DamagedDatabase("its header or schema is malformed");
  }
  return found;
}

std::optional<cache::Tuning> find_row(const Database& database, const std::string& key) {
  const Database::Statement row = database.prepare("SELECT tuning FROM tunings WHERE key = ?1");
  database.bind(row, 1, key);
  if (!database.step(row)) {
    return std::nullopt;
  }
  return read_row(key, Database::column(row, 0));
}

std::vector<cache::Tuning> all_rows(const Database& database) {
  // A damaged page can hide its rows from a query without any error.
  if (database.answer("PRAGMA integrity_check(1)") != "ok") {
    throw DamagedDatabase("a page is malformed");
  }
  const auto rows = database.prepare("SELECT key, tuning FROM tunings ORDER BY rowid");
  std::vector<cache::Tuning> tunings;
  while (database.step(rows)) {
    tunings.push_back(read_row(Database::column(rows, 0), Database::column(rows, 1)));
  }
  return tunings;
}

// Without syncing, a killed process still leaves a sound database. A power cut may not, and then
// the file is repaired.
void insert_rows(const fs::path& path, std::span<const cache::Tuning> tunings) {
  const Database database(path);
  database.execute(fmt::format("PRAGMA page_size = {}; PRAGMA synchronous = OFF; BEGIN IMMEDIATE",
                               store_page_bytes));
  if (!has_table(database)) {
    database.execute(create_table);
  }
  for (const cache::Tuning& tuning : tunings) {
    if (const auto old = find_row(database, tuning.key); old && old->full && !tuning.full) {
      continue;
    }
    const std::string text = to_text(tuning);
    const Database::Statement statement = database.prepare(upsert);
    database.bind(statement, 1, tuning.key);
    database.bind(statement, 2, tuning.full ? 1 : 0);
    database.bind(statement, 3, text);
    database.step(statement);
  }
  database.execute(trim_and_commit);
}

}  // namespace

TuningStore::TuningStore(const fs::path& folder, Warn warn)
    : path_(folder / fmt::format("v{}.sqlite", store_format)), warn_(std::move(warn)) {}

std::optional<cache::Tuning> TuningStore::find(const std::string& key) const {
  used_tuning_keys().add(key);  // what is missing now is measured and inserted next
  std::optional<cache::Tuning> tuning;
  if (exists()) {
    repairing([&] {
      const Database database(path_);
      database.execute("BEGIN");
      tuning = has_table(database) ? find_row(database, key) : std::nullopt;
    });
  }
  return tuning;
}

std::vector<cache::Tuning> TuningStore::all() const {
  std::vector<cache::Tuning> tunings;
  if (exists()) {
    repairing([&] {
      const Database database(path_);
      database.execute("BEGIN");
      if (has_table(database)) {
        tunings = all_rows(database);
      }
    });
  }
  return tunings;
}

void TuningStore::insert(std::span<const cache::Tuning> tunings) const {
  make_cache_folder(path_.parent_path());
  repairing([&] { insert_rows(path_, tunings); });
}

std::vector<fs::path> TuningStore::files() const {
  return {path_, journal_of(path_), draft_of(path_), journal_of(draft_of(path_))};
}

bool TuningStore::exists() const {
  std::error_code ignored;
  return fs::exists(path_, ignored);
}

// SQLite finds a journal by its name, so the file may be replaced only while nobody has it open.
// Its users therefore share a lock on the folder, and a repair takes that lock for itself.
void TuningStore::repairing(const std::function<void()>& use) const {
  const auto damage_met = [&]() -> std::optional<std::string> {
    try {
      use();
      return std::nullopt;
    } catch (const DamagedDatabase& damage) {
      return damage.what();
    }
  };
  if (const FolderLock shared(path_.parent_path(), FolderLock::Kind::shared); !damage_met()) {
    return;
  }
  std::string message;
  {
    const FolderLock exclusive(path_.parent_path(), FolderLock::Kind::exclusive);
    // Another process may have made the repair while this one waited.
    const std::optional<std::string> damage = damage_met();
    if (!damage) {
      return;
    }
    try {
      message = fmt::format("{} was damaged ({}), and is made anew with the {} results left whole",
                            path_.native(), *damage, rebuild());
    } catch (const Error& error) {
      fail("{} is damaged ({}) and cannot be made anew: {}", path_.native(), *damage, error.what());
    }
    use();
  }
  warn_(message);
}

std::size_t TuningStore::rebuild() const {
  std::vector<cache::Tuning> tunings;
  std::set<std::string> keys;  // unused parts of the file may hold further copies of a row
  for (const StoredRow& row : salvage_rows(read_file(path_))) {
    if (std::optional<cache::Tuning> tuning = parse_row(row.key, row.text)) {
      tunings.push_back(*std::move(tuning));
      keys.insert(row.key);
    }
  }
  const fs::path draft = draft_of(path_);
  std::error_code error;
  fs::remove(draft, error);
  insert_rows(draft, tunings);
  fs::permissions(draft, fs::status(path_, error).permissions(), error);
  fs::remove(journal_of(path_), error);
  fs::rename(draft, path_, error);
  if (error) {
    fail("cannot replace it: {}", error.message());
  }
  return keys.size();
}

}  // namespace rabbet::tune
