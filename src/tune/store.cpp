#include "tune/store.h"

#include <sqlite3.h>

#include <memory>

#include "support/fail.h"
#include "support/files.h"
#include "tune/tuning_text.h"

namespace rabbet::tune {
namespace {

constexpr int busy_milliseconds = 20'000;

// Without syncing, a killed process still leaves a sound database. A power cut may not, and then it
// is made anew.
constexpr const char* set_up = R"(
  PRAGMA synchronous = OFF;
  BEGIN IMMEDIATE;
  CREATE TABLE IF NOT EXISTS tunings (key TEXT PRIMARY KEY, is_full INTEGER, tuning TEXT);)";

constexpr const char* upsert = R"(
  INSERT INTO tunings VALUES (?1, ?2, ?3) ON CONFLICT (key)
  DO UPDATE SET is_full = ?2, tuning = ?3 WHERE excluded.is_full >= is_full)";

constexpr const char* trim_and_commit = R"(
  DELETE FROM tunings WHERE rowid <= (SELECT max(rowid) FROM tunings) - 50000;
  COMMIT;)";

using Statement = std::unique_ptr<sqlite3_stmt, decltype(&sqlite3_finalize)>;

class Connection {
 public:
  Connection(const std::filesystem::path& path, int flags) : path_(path) {
    sqlite3* handle = nullptr;
    const int status = sqlite3_open_v2(path.c_str(), &handle, flags, nullptr);
    handle_.reset(handle);
    check(status);
    sqlite3_busy_timeout(handle, busy_milliseconds);
  }

  void execute(const char* statements) const {
    check(sqlite3_exec(handle_.get(), statements, nullptr, nullptr, nullptr));
  }

  Statement prepare(const char* query) const {
    sqlite3_stmt* statement = nullptr;
    check(sqlite3_prepare_v2(handle_.get(), query, -1, &statement, nullptr));
    return {statement, sqlite3_finalize};
  }

  // The text must outlive the statement's steps.
  void bind(const Statement& statement, int parameter, const std::string& text) const {
    check(sqlite3_bind_text64(statement.get(), parameter, text.data(), text.size(), nullptr,
                              SQLITE_UTF8));
  }

  // Whether there is a row to read.
  bool step(const Statement& statement) const {
    const int status = sqlite3_step(statement.get());
    check(status);
    return status == SQLITE_ROW;
  }

  [[noreturn]] void discard(std::string_view cause) const {
    std::error_code error;
    const bool removed = std::filesystem::remove(path_, error);
    fail("{} is corrupt ({}){}", path_.native(), cause, removed ? " and has been removed" : "");
  }

 private:
  void check(int status) const {
    if (status == SQLITE_CORRUPT || status == SQLITE_NOTADB) {
      discard(sqlite3_errstr(status));
    }
    if (status != SQLITE_OK && status != SQLITE_ROW && status != SQLITE_DONE) {
      fail("cannot use {}: {}", path_.native(), sqlite3_errmsg(handle_.get()));
    }
  }

  const std::filesystem::path& path_;
  std::unique_ptr<sqlite3, decltype(&sqlite3_close)> handle_{nullptr, sqlite3_close};
};

}  // namespace

TuningStore::TuningStore(const std::filesystem::path& folder)
    : path_(folder / fmt::format("v{}.sqlite", store_format)) {}

std::optional<cache::Tuning> TuningStore::find(const std::string& key) const {
  std::vector<cache::Tuning> found = select("SELECT tuning FROM tunings WHERE key = ?1", &key);
  return found.empty() ? std::nullopt : std::optional(std::move(found.front()));
}

std::vector<cache::Tuning> TuningStore::all() const {
  return select("SELECT tuning FROM tunings ORDER BY rowid", nullptr);
}

std::vector<cache::Tuning> TuningStore::select(const char* query, const std::string* key) const {
  if (std::error_code error; !std::filesystem::exists(path_, error)) {
    return {};
  }
  // Writable if it can be, to roll back what a killed process left half done.
  const Connection connection(path_, SQLITE_OPEN_READWRITE);
  connection.execute("BEGIN");
  // Its first writer may not have got as far as making the table.
  if (!connection.step(connection.prepare("SELECT 1 FROM sqlite_master WHERE name = 'tunings'"))) {
    return {};
  }
  const Statement statement = connection.prepare(query);
  if (key != nullptr) {
    connection.bind(statement, 1, *key);
  }
  std::vector<cache::Tuning> tunings;
  while (connection.step(statement)) {
    const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement.get(), 0));
    try {
      tunings.push_back(tuning_from_text(text != nullptr ? text : ""));
    } catch (const Error& error) {
      connection.discard(error.what());
    }
  }
  return tunings;
}

void TuningStore::insert(std::span<const cache::Tuning> tunings) const {
  make_private_folder(path_.parent_path());
  const Connection connection(path_, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE);
  connection.execute(set_up);
  for (const cache::Tuning& tuning : tunings) {
    const std::string text = to_text(tuning);
    const Statement statement = connection.prepare(upsert);
    connection.bind(statement, 1, tuning.key);
    sqlite3_bind_int(statement.get(), 2, tuning.full ? 1 : 0);
    connection.bind(statement, 3, text);
    connection.step(statement);
  }
  connection.execute(trim_and_commit);
}

std::vector<std::filesystem::path> TuningStore::files() const {
  return {path_, path_.native() + "-journal"};
}

}  // namespace rabbet::tune
