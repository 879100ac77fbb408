// Prints who would send what to whom. It needs no bus.
#include <cstdint>
#include <map>
#include <tensorbus/plan.hpp>

#include "commands.hpp"
#include "json.hpp"
#include "output.hpp"

namespace tensorbus::cli {
namespace {

/// Elements, for one rank.
struct Traffic {
  std::int64_t sent = 0;
  std::int64_t received = 0;
  std::int64_t kept = 0;
};

struct Report {
  std::map<int, Plan> plans;
  std::map<int, Traffic> traffic;
};

std::int64_t elements_in(const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t length : shape) count *= length;
  return count;
}

void count_traffic(const Plan& plan, int rank, std::map<int, Traffic>& traffic) {
  for (const Piece& piece : plan.pieces) {
    const std::int64_t count = elements_in(piece.shape);
    for (const int source : piece.sources) {
      (source == rank ? traffic[rank].kept : traffic[rank].received) += count;
      if (source != rank) traffic[source].sent += count;
    }
  }
}

Report make_report(const PlanArguments& arguments) {
  const Layout& destination = arguments.destination;
  Report report;
  for (const int rank :
       arguments.rank ? std::vector{*arguments.rank} : destination.mesh().ranks()) {
    report.plans[rank] = plan(arguments.shape, arguments.source, destination, rank);
    count_traffic(report.plans[rank], rank, report.traffic);
  }
  return report;
}

Json as_json(int rank, const Plan& plan) {
  Json pieces = Json::array();
  for (const Piece& piece : plan.pieces) {
    pieces.push_back({{"sources", piece.sources},
                      {"shape", piece.shape},
                      {"global_start", piece.global_start},
                      {"source_start", piece.source_start},
                      {"destination_start", piece.destination_start}});
  }
  return {{"rank", rank},
          {"local_shape", plan.local_shape ? Json(*plan.local_shape) : Json()},
          {"pieces", pieces},
          {"reduction", plan.reduction ? Json(to_string(*plan.reduction)) : Json()},
          {"fill", plan.fill ? Json(*plan.fill) : Json()}};
}

Json as_json(const Report& report) {
  Json document{{"plans", Json::array()}, {"traffic", Json::array()}};
  for (const auto& [rank, plan] : report.plans) document["plans"].push_back(as_json(rank, plan));
  for (const auto& [rank, own] : report.traffic) {
    document["traffic"].push_back(
        {{"rank", rank}, {"sent", own.sent}, {"received", own.received}, {"kept", own.kept}});
  }
  return document;
}

std::string show_box(const Shape& start, const Shape& shape) {
  std::vector<std::string> ranges;
  ranges.reserve(shape.size());
  for (std::size_t index = 0; index < shape.size(); ++index) {
    ranges.push_back(text("{}:{}", start[index], start[index] + shape[index]));
  }
  return text("[{}]", join(ranges));
}

std::string show_sources(const Piece& piece, const Plan& plan) {
  std::vector<std::string> ranks;
  ranks.reserve(piece.sources.size());
  for (const int source : piece.sources) ranks.push_back(std::to_string(source));
  return plan.reduction ? text("{}({})", to_string(*plan.reduction), join(ranks)) : join(ranks);
}

void print_pieces(const Report& report) {
  std::vector<Row> rows{{"TO", "FROM", "GLOBAL", "IN SOURCE", "IN DESTINATION"}};
  for (const auto& [rank, plan] : report.plans) {
    if (plan.fill)
      rows.push_back({std::to_string(rank), text("fill({})", *plan.fill), "-", "-", "all"});
    for (const Piece& piece : plan.pieces) {
      rows.push_back({std::to_string(rank), show_sources(piece, plan),
                      show_box(piece.global_start, piece.shape),
                      show_box(piece.source_start, piece.shape),
                      show_box(piece.destination_start, piece.shape)});
    }
  }
  print_table(std::move(rows));
}

void print_traffic(const Report& report) {
  std::vector<Row> rows{{"RANK", "SENDS", "RECEIVES", "KEEPS"}};
  for (const auto& [rank, own] : report.traffic) {
    rows.push_back({std::to_string(rank), std::to_string(own.sent), std::to_string(own.received),
                    std::to_string(own.kept)});
  }
  print_table(std::move(rows));
}

}  // namespace

void run_plan(const Arguments& arguments) {
  const Report report = make_report(arguments.plan);
  if (arguments.json) return print_json(as_json(report));
  print_pieces(report);
  print_line("");
  print_traffic(report);
}

}  // namespace tensorbus::cli
