#include "redis/client/connection.h"

#include <array>
#include <utility>

#include "base/hash.h"
#include "base/units.h"

namespace bloomgauge::redis {
namespace {

constexpr uint64_t kMostReplyBytes = 1024 * kMiB;
constexpr size_t kMostIdleOutputBytes = 4 * kMiB;
constexpr Millis kStall = 500;
/// A demoted master keeps its connections and answers reads, so its role has to be asked. The
/// question travels with other commands, at most this often.
constexpr Millis kRoleCheckInterval = 10;

/// Whether it is what a server says to a client that it is about to disconnect.
bool is_turned_away(const Reply& reply) {
  return reply.is_error("DENIED") || reply.is_error("ERR max number of clients");
}

/// From the reply to ROLE or HELLO.
bool names_replica(const Reply& reply) {
  if (reply.items.empty()) return false;
  const Reply* field = reply.field("role");
  const std::string& role = (field != nullptr ? *field : reply.items.front()).text;
  return role == "slave" || role == "replica";
}

}  // namespace

Connection::Connection(IoThread& io, Settings settings, Instant start)
    : io_(io),
      settings_(std::move(settings)),
      last_progress_(start),
      timer_(io, [this] { on_timer(); }) {
  if (settings_.peer == Peer::Master) role_query_ = {"ROLE"};
  dialer_ = std::make_shared<Dialer>(
      io, endpoint(), start, settings_.timeout, [this](Descriptor socket, std::string_view reason) {
        socket ? on_connected(std::move(socket)) : fail(Failure::Kind::Down, reason);
      });
  timer_.set(start + std::chrono::milliseconds(settings_.timeout));
}

void Connection::on_connected(Descriptor socket) try {
  channel_.emplace(std::move(socket), settings_.tls, settings_.certificate_hosts);
  io_.watch(channel_->descriptor(), *this, false);
  settings_.peer == Peer::Sentinel ? greet_sentinel() : log_in();
} catch (const std::exception& error) {
  fail(Failure::Kind::Final, error.what());
}

void Connection::greet(std::function<void(const std::vector<Reply>&)> next) {
  submit([go_on = std::move(next)](const Response& response) {
    if (!response.failure) go_on(response.replies);
  });
}

/// The credentials are the data server's, so a Sentinel gets them only if it demands some.
void Connection::greet_sentinel() {
  append({"PING"});
  greet([this](const std::vector<Reply>& replies) {
    const bool demands_login = replies[0].is_error("NOAUTH") || replies[0].is_error("NOPERM");
    demands_login ? log_in() : finish_opening();
  });
}

void Connection::log_in() {
  const Url& url = settings_.url;
  // The server's own words are left out, since they can repeat the password.
  const auto require = [this](const Words& command, const char* refusal) {
    append(command);
    greet([this, refusal](const std::vector<Reply>& replies) {
      if (replies[0].is_error()) fail(Failure::Kind::Final, refusal);
    });
  };
  if (!url.user.empty()) {
    require({"AUTH", url.user, url.password}, "it refused the user or password");
  } else if (!url.password.empty()) {
    require({"AUTH", url.password}, "it refused the password");
  }
  if (url.database != 0) {
    require({"SELECT", std::to_string(url.database)}, "it refused to select that database");
  }
  if (!role_query_.empty()) check_role();
  append({"INFO", "server"});
  greet([this](const std::vector<Reply>& replies) {
    const Reply& info = replies[0];
    if (info.is_error("NOAUTH"))
      return fail(Failure::Kind::Final, "it needs a password; put it in the URL");
    // A busy server would tell its run_id later, and must not pass for one that has none.
    if (is_transient_refusal(info)) {
      return close(Failure::answered(Failure::Kind::Transient, endpoint().text(), info));
    }
    if (const std::string_view id = info_field(info.text, "run_id"); !id.empty()) {
      server_ = checksum(id);
    }
    finish_opening();
  });
}

void Connection::check_role() {
  next_role_check_ = from_now(kRoleCheckInterval);
  append(role_query_);
  greet([this, query = role_query_](const std::vector<Reply>& replies) {
    if (names_replica(replies[0])) note_replica();
    if (!replies[0].is_error() || is_transient_refusal(replies[0]) || query != role_query_) return;
    // An ACL that denies the dangerous commands denies ROLE, but none can deny HELLO.
    role_query_ = query.front() == "ROLE" ? Words{"HELLO", "2"} : Words{};
    if (!role_query_.empty()) check_role();
  });
}

void Connection::finish_opening() {
  if (!requests_.empty()) {  // A second question about the role is still to be answered.
    append({"PING"});
    return greet([this](const std::vector<Reply>&) { finish_opening(); });
  }
  if (is_replica_) return close(replica_failure());
  state_ = State::Open;
  for (const Opened& opened : std::exchange(waiting_to_open_, {})) opened(*this, failure_);
}

void Connection::when_open(Opened opened) {
  if (state_ == State::Opening) return waiting_to_open_.push_back(std::move(opened));
  opened(*this, failure_);
}

void Connection::call(std::vector<Words> commands, Handler handler) {
  when_open([all = std::move(commands), handle = std::move(handler)](
                Connection& self, const std::optional<Failure>& failure) {
    if (failure) return handle({.failure = failure});
    for (const Words& command : all) self.append(command);
    self.submit(handle);
  });
}

void Connection::append(const Words& command) {
  if (appended_commands_ == 0 && is_open() && !role_query_.empty() &&
      from_now() >= next_role_check_) {
    check_role();
  }
  append_command(output_, command);
  ++appended_commands_;
}

void Connection::submit(Handler handler) {
  if (!is_waiting()) last_progress_ = from_now();
  if (!timer_.is_set()) timer_.set(from_now(settings_.timeout));
  const uint64_t first_byte = std::exchange(submitted_bytes_, output_start_ + output_.size());
  requests_.push_back(
      {std::exchange(appended_commands_, 0), first_byte, submitted_bytes_, std::move(handler)});
  if (awaits_room_ || std::exchange(is_flush_due_, true)) return;
  io_.defer([self = shared_from_this()] {
    self->is_flush_due_ = false;
    self->transfer(false);
  });
}

void Connection::on_ready() { transfer(true); }

void Connection::transfer(bool reads) try {
  if (reads) read();
  // What the replies have led to is written with the rest of this turn.
  if (!is_flush_due_) write();
} catch (const std::exception& error) {
  fail(Failure::Kind::Final, error.what());
}

void Connection::read() {
  constexpr int kMostReads = 8;  // Then the other connections get their turn.
  std::array<char, 128 * kKiB> buffer;
  for (int i = 0; i < kMostReads && channel_; ++i) {
    const std::optional<size_t> count = channel_->read(buffer);
    if (!count) return on_hangup();
    if (*count == 0) return;
    last_progress_ = from_now();
    if ((reply_bytes_ += *count) > kMostReplyBytes) {
      return fail(Failure::Kind::Final,
                  "its reply is past the limit of " + format_size(kMostReplyBytes));
    }
    reader_.feed({buffer.data(), *count});
    while (!is_closed()) {
      std::optional<Reply> reply = reader_.next();
      if (!reply) break;
      deliver(std::move(*reply));
    }
    // A short read has emptied the socket, except through TLS, which reads a record at a time.
    if (requests_.empty() || (*count < buffer.size() && settings_.tls == nullptr)) return;
  }
}

void Connection::deliver(Reply reply) {
  if (state_ == State::Opening && is_turned_away(reply)) {
    return close(Failure::answered(Failure::Kind::Down, endpoint().text(), reply));
  }
  if (requests_.empty())
    return fail(Failure::Kind::Final, "it sent more replies than it was asked for");
  reply_bytes_ = 0;
  replies_.reserve(requests_.front().commands);
  replies_.push_back(std::move(reply));
  if (replies_.size() < requests_.front().commands) return;
  const Handler handler = std::move(requests_.front().handler);
  requests_.pop_front();
  handler({.replies = std::exchange(replies_, {}), .was_sent = true});
  if (is_replica_ && requests_.empty()) close(replica_failure());
}

void Connection::write() {
  if (!channel_) return;
  while (written_bytes_ < submitted_bytes_) {
    const std::optional<size_t> count =
        channel_->write(std::string_view(output_).substr(written_bytes_ - output_start_));
    if (!count) return on_hangup();
    if (*count == 0) break;
    // Only the first request counts as progress: the kernel accepts more for a frozen server too.
    if (!requests_.empty() && written_bytes_ < requests_.front().end_byte) {
      last_progress_ = from_now();
    }
    written_bytes_ += *count;
  }
  if (const size_t spent = written_bytes_ - output_start_; 2 * spent >= output_.size()) {
    output_.erase(0, spent);
    output_start_ = written_bytes_;
    if (output_.empty() && output_.capacity() > kMostIdleOutputBytes) output_.shrink_to_fit();
  }
  // During a TLS handshake, a write may be waiting to read.
  const bool needs_room = settings_.tls != nullptr ? channel_->wants_to_write() : !output_.empty();
  if (std::exchange(awaits_room_, needs_room) != needs_room) {
    io_.watch(channel_->descriptor(), *this, needs_room);
  }
}

void Connection::on_timer() {
  if (!is_waiting()) return;
  const Instant deadline = last_progress_ + std::chrono::milliseconds(settings_.timeout);
  if (from_now() < deadline) return timer_.set(deadline);
  fail(Failure::Kind::Final, "it did not answer within " + format_duration(settings_.timeout));
}

bool Connection::is_stalled() const { return is_waiting() && last_progress_ < from_now(-kStall); }

void Connection::on_hangup() {
  if (const std::string_view fault = channel_ ? channel_->certificate_fault() : "";
      !fault.empty()) {
    return fail(Failure::Kind::Final,
                fmt::format("its certificate was refused ({}); see --redis-ca", fault));
  }
  fail(is_open() ? Failure::Kind::Transient : Failure::Kind::Down, "it closed the connection");
}

Failure Connection::replica_failure() const {
  return {Failure::Kind::Transient,
          fmt::format("Redis at {} is a replica; give an address that leads to the master",
                      endpoint().text())};
}

void Connection::fail(Failure::Kind kind, std::string_view reason) {
  close(Failure::unreachable(kind, endpoint(), reason));
}

void Connection::close(const Failure& failure) {
  if (is_closed()) return;
  io_.post([self = shared_from_this()] {});  // This turn's events may still point to it.
  state_ = State::Closed;
  failure_ = failure;
  dialer_->cancel();
  timer_.cancel();
  channel_.reset();
  output_ = std::string();
  for (const Request& request : std::exchange(requests_, {})) {
    // TLS may have sent a part of a write that it has not yet counted.
    const bool was_sent = settings_.tls != nullptr || written_bytes_ > request.first_byte;
    request.handler({std::exchange(replies_, {}), failure_, was_sent});
  }
  for (const Opened& opened : std::exchange(waiting_to_open_, {})) opened(*this, failure_);
}

}  // namespace bloomgauge::redis
