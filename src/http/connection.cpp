#include "http/connection.h"

#include <array>

#include "base/blocking.h"
#include "base/huge_pages.h"
#include "base/log.h"
#include "http/limits.h"
#include "http/protocol.h"

namespace bloomgauge {
namespace {

/// A larger body takes long enough to go to a worker at once.
constexpr uint64_t kLargestQuickBody = 256 * kKiB;
/// Pipelined requests wait while this much of their replies does.
constexpr uint64_t kMostUnsent = 64 * kKiB;
constexpr uint64_t kShortReply = 16 * kKiB;
constexpr uint64_t kKeptBuffer = 512;
constexpr uint64_t kShortRequest = kKeptBuffer - kBodyPadding;
/// After a refusal, the rest of the request is read and dropped for this long. Closing on unread
/// bytes would reset the connection, and the client might never see the reason.
constexpr Millis kDiscardFor = 2 * kSecond;

/// Grows geometrically, and leaves the padding that a body must have.
void append_padded(std::string& buffer, std::string_view bytes) {
  buffer.reserve(buffer.size() + bytes.size() + kBodyPadding);
  buffer += bytes;
}

}  // namespace

struct Connection::Exchange {
  Exchange(std::string_view head_bytes, Budget& budget)
      : text(head_bytes), head(parse_head(text)), reader(head), memory(budget) {}

  void require_size(uint64_t size) const {
    if (intake.require_size != nullptr) intake.require_size(size);
    if (size > limits::kBody) {
      throw Error(Fault::TooLarge,
                  "the body is past the limit of {}; split the batch, or use bloomgauge load",
                  format_size(limits::kBody));
    }
  }

  void append(std::string_view data) {
    const uint64_t size = body.size() + data.size();
    require_size(size);
    // A client that has sent a huge page's worth has the next ones charged and held ahead.
    const auto held = [&](uint64_t bytes) {
      if (head.is_chunked) return 2 * bytes;  // A buffer of unknown size is copied as it grows.
      return bytes < kHugePage ? bytes : std::min(head.content_length, bytes + kHugePage);
    };
    if (!came_whole) memory.charge_arriving(held(size) - held(body.size()));
    if (!head.is_chunked && body.size() < kHugePage && size >= kHugePage)
      prefer_huge_pages(body.data(), body.capacity());
    append_padded(body, data);
  }

  std::string text;
  Head head;
  BodyReader reader;
  Allowance memory;
  std::string body;
  Intake intake;
  bool came_whole = false;  // Then the event loop has tried it, and would have blocked.
  std::chrono::steady_clock::time_point arrived;
};

Connection::Connection(Channel channel, const Context& context, Millis now)
    : channel_(std::move(channel)),
      context_(context),
      buffers_(context.request_memory),
      now_(now),
      deadline_(now + (is_past_limit() ? kSecond : limits::kIdle)) {}

Connection::~Connection() = default;

Connection::Need Connection::advance(std::span<char> scratch, Millis now) try {
  now_ = now;
  if (exchange_ && exchange_->reader.done()) {  // Back from a worker, which took time of its own.
    exchange_.reset();
    deadline_ = now + limits::kPause;
  }
  for (bool has_read = std::exchange(has_read_, false);;) {
    if (stream_ && output_.empty()) pull_stream();
    if (!send()) return Need::Nothing;
    if (needs_worker_) return Need::Worker;
    if (!output_.empty() || stream_) return Need::Writable;
    if (closing_) {
      channel_.end_writing();
      if (!discarding_) return Need::Nothing;
      closing_ = false;
      deadline_ = now + kDiscardFor;
    }
    if (searched_ < input_.size()) {
      std::string_view bytes = input_;
      consume(bytes);
      input_.erase(0, input_.size() - bytes.size());
    } else if (std::exchange(has_read, true)) {
      return wait_for_input();
    } else if (!receive(scratch)) {
      return Need::Nothing;
    }
    if (has_read && !needs_worker_ && !output_.empty() && output_.size() <= kShortReply) {
      has_read_ = true;
      return Need::Turn;
    }
  }
} catch (const std::exception& error) {
  log::warning("connection_dropped", {{"reason", error.what()}});
  return Need::Nothing;
}

void Connection::read_ahead(Millis now) {
  if (!idle_ || !sends_short_requests_) return;
  now_ = now;
  std::array<char, kShortRequest> buffer;
  const size_t count = channel_.read(buffer).value_or(0);  // An end shows on the next read too.
  if (count == 0) return;
  note_arrival(count);
  append_padded(input_, {buffer.data(), count});
  has_read_ = sends_short_requests_;  // If not, TLS may hold more that no event would announce.
}

void Connection::note_arrival(size_t bytes) {
  sends_short_requests_ = bytes < kShortRequest;
  if (std::exchange(idle_, false) && !is_past_limit()) deadline_ = now_ + limits::kPause;
}

bool Connection::receive(std::span<char> scratch) {
  const auto count = channel_.read(scratch);
  if (!count) return false;
  std::string_view bytes(scratch.data(), *count);
  if (discarding_ || bytes.empty()) return true;
  note_arrival(bytes.size());
  if (input_.empty()) consume(bytes);
  if (!bytes.empty()) append_padded(input_, bytes);
  return true;
}

Connection::Need Connection::wait_for_input() {
  if (input_.empty() && input_.capacity() > kKeptBuffer) input_.shrink_to_fit();
  if (!hold_buffers()) return Need::Nothing;
  if (input_.empty() && !exchange_ && !discarding_) {
    if (context_.winding_down) return Need::Nothing;
    if (!std::exchange(idle_, true) && !is_past_limit()) deadline_ = now_ + limits::kIdle;
  }
  return channel_.wants_to_write() ? Need::Writable : Need::Readable;
}

/// Charges the buffers that stay while it waits. False if the budget cannot bear them.
bool Connection::hold_buffers() {
  const auto charge = [](const std::string& buffer) {
    return buffer.capacity() > kKeptBuffer ? buffer.capacity() : 0;
  };
  const uint64_t held = charge(input_) + charge(output_);
  if (held > buffers_.bytes()) {
    // Going by the input alone lets a reply outlast the slow senders.
    return buffers_.try_grow(held - buffers_.bytes(),
                             kept_from_waiting(buffers_.budget(), charge(input_)));
  }
  buffers_.settle(held);
  return true;
}

void Connection::consume(std::string_view& bytes) {
  try {
    while (!bytes.empty() && !needs_worker_ && !closing_ && !stream_ &&
           output_.size() < kMostUnsent) {
      if (exchange_) {
        receive_body(bytes);
      } else if (!begin_request(bytes)) {
        return;
      }
    }
  } catch (const Error& error) {
    refuse(error);
  }
  if (closing_) bytes = {};
}

/// Returns false if the head has not all arrived.
bool Connection::begin_request(std::string_view& bytes) {
  while (bytes.starts_with('\r') || bytes.starts_with('\n')) bytes.remove_prefix(1);
  const auto head_size = find_head_end(bytes, searched_);
  searched_ = head_size ? 0 : bytes.size();
  if (!head_size) return false;
  const std::string_view head_bytes = bytes.substr(0, *head_size);
  const Head head = parse_head(head_bytes);
  bytes.remove_prefix(*head_size);
  deadline_ = now_ + limits::kPause;

  // The common case: it is all here, and is answered where it lies.
  const bool is_whole = !head.is_chunked && head.content_length <= bytes.size();
  if (is_whole && head.content_length <= kLargestQuickBody) {
    Allowance memory(context_.request_memory);
    if (try_answer(head, bytes.substr(0, head.content_length), memory)) {
      bytes.remove_prefix(head.content_length);
      return true;
    }
  }
  exchange_ = std::make_unique<Exchange>(head_bytes, context_.request_memory);
  exchange_->came_whole = is_whole;
  if (is_whole) {
    exchange_->memory.charge_queued(head_bytes.size() + head.content_length);
  } else {
    exchange_->memory.charge_arriving(head_bytes.size());
    exchange_->intake = context_.service.admit(request_for(exchange_->head, {}, exchange_->memory));
  }
  if (!exchange_->intake.upload) {
    exchange_->require_size(head.content_length);
    // Address space only: memory is spent, and charged, as the bytes arrive.
    exchange_->body.reserve(head.content_length + kBodyPadding);
  }
  if (head.expects_continue && !is_whole) output_ += "HTTP/1.1 100 Continue\r\n\r\n";
  receive_body(bytes);
  return true;
}

void Connection::receive_body(std::string_view& bytes) {
  Exchange& exchange = *exchange_;
  while (!bytes.empty() && !exchange.reader.done()) {
    const std::string_view data = exchange.reader.take(bytes);
    note_progress(data.size());
    if (exchange.intake.upload) {
      exchange.intake.upload->feed(data);
    } else {
      exchange.append(data);
    }
  }
  if (!exchange.reader.done()) return;
  exchange.arrived = std::chrono::steady_clock::now();
  const uint64_t charged = exchange.memory.charged();
  if (!exchange.came_whole && !exchange.intake.upload &&
      exchange.body.size() <= kLargestQuickBody &&
      try_answer(exchange.head, exchange.body, exchange.memory)) {
    exchange_.reset();
  } else {
    exchange.memory.return_to(charged);
    needs_worker_ = true;
  }
}

Request Connection::request_for(const Head& head, std::string_view body, Allowance& memory) const {
  return {head,
          body,
          context_.listener,
          memory,
          context_.past_connection_limit,
          nullptr,
          std::chrono::steady_clock::now()};
}

bool Connection::try_answer(const Head& head, std::string_view body, Allowance& memory) {
  try {
    const NonBlockingScope scope;
    answer(request_for(head, body, memory));
    return true;
  } catch (const WouldBlock&) {
    return false;
  }
}

void Connection::answer(const Request& request) {
  const Head& head = request.head;
  bool keep_alive = head.keep_alive && !context_.winding_down && !is_past_limit();
  const auto handle = [&] {
    Reply reply = context_.service.handle(request);
    if (reply.stream && head.is_http_1_0) keep_alive = false;
    return reply;
  };
  stream_ = respond(head, keep_alive, std::ref(handle), output_);
  stream_is_chunked_ = !head.is_http_1_0;
  closing_ = !keep_alive;
  // A large reply was charged to its request, and passes to the connection without a gap.
  if (output_.size() > kMostUnsent) request.memory.pass_to(buffers_, output_.capacity());
}

void Connection::work() {
  Request request = request_for(exchange_->head, exchange_->body, exchange_->memory);
  request.upload = exchange_->intake.upload.get();
  request.arrived = exchange_->arrived;
  try {
    answer(request);
  } catch (const std::exception& error) {
    log::warning("connection_dropped", {{"reason", error.what()}});
    output_.clear();
    closing_ = true;
  }
  // Freeing these can take long too.
  exchange_->intake.upload.reset();
  exchange_->body.clear();
  exchange_->body.shrink_to_fit();
  needs_worker_ = false;
}

bool Connection::work_is_monitoring() const {
  return context_.service.is_monitoring(exchange_->head);
}

/// For a request that cannot be read to its end, so that no later one can be found either.
void Connection::refuse(const Error& error) {
  const Head head = exchange_ ? exchange_->head : Head();
  respond(
      head, false, [&] { return context_.service.refuse(error); }, output_);
  exchange_.reset();
  searched_ = 0;
  closing_ = true;
  discarding_ = true;
}

void Connection::time_out() {
  if (idle_ || discarding_ || !output_.empty() || stream_) return;
  refuse(Error(Fault::TimedOut,
               "the request paused for {}, or came slower than the limit of {} a second",
               format_duration(limits::kPause), format_size(limits::kSlowestTransfer)));
  send();
}

void Connection::pull_stream() {
  std::string piece;
  const bool more = stream_(piece);
  if (!stream_is_chunked_) {
    output_ = std::move(piece);
  } else {
    if (!piece.empty())
      output_.append(fmt::format("{:x}\r\n", piece.size())).append(piece).append("\r\n");
    if (!more) output_ += "0\r\n\r\n";
  }
  if (!more) stream_ = nullptr;
}

/// Returns false if the connection is over.
bool Connection::send() {
  while (sent_ < output_.size()) {
    const auto count = channel_.write(std::string_view(output_).substr(sent_));
    if (!count) return false;
    if (*count == 0) return hold_buffers();
    sent_ += *count;
    note_progress(*count);
  }
  sent_ = 0;
  output_.clear();
  if (output_.capacity() > kKeptBuffer) output_.shrink_to_fit();
  return true;
}

void Connection::note_progress(size_t bytes) {
  const auto earned = static_cast<Millis>(bytes * kSecond / limits::kSlowestTransfer);
  deadline_ = std::min(deadline_ + earned, now_ + limits::kPause);
}

}  // namespace bloomgauge
