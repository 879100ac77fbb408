#include <algorithm>

#include "base/settings.hpp"
#include "snapshot/opened.hpp"

namespace tensorbus {
namespace {

using detail::Opened;
using detail::Targets;

ReadPlan::Question question_of(const Opened& opened, const Targets& targets, bool cast) {
  ReadPlan::Question question{opened.received().index, {}, targets.list(), cast};
  for (const Place& base : opened.bases()) question.devices.push_back(base.backend);
  return question;
}

std::shared_ptr<ReadPlan> plan_for(const Opened& opened, const Targets& targets,
                                   const ReadPlan::Question& question) {
  if (opened.has_private_tensors()) {
    return std::make_shared<ReadPlan>(question, opened.locator());
  }
  std::shared_ptr<ReadPlan> plan = targets.last_plan();
  if (plan && plan->suits_source(question)) return plan;
  plan = opened.received().cache->plan(question);
  targets.remember(plan);
  return plan;
}

bool overwrites_a_source(const Opened& opened, const Targets& targets, const ReadPlan& plan) {
  bool suspect = opened.has_private_tensors();
  for (std::size_t index = 0; index < opened.bases().size(); ++index) {
    suspect |= targets.may_touch(opened.bases()[index], opened.received().shares[index].bytes);
  }
  return suspect && std::ranges::any_of(plan.records(), [&](const TensorRecord* record) {
           const View view = opened.view(*record);
           return targets.may_touch({view.storage->backend, view.begin()},
                                    view.end() - view.begin());
         });
}

void read_through_copies(const Opened& opened, const ReadPlan::Question& question,
                         const ReadPlan& plan, const std::optional<Stream>& stream) {
  log("read_into overlaps its source, so it goes through a temporary");
  const auto copied = opened.with_copies(plan.records());
  ReadPlan(question, copied->locator()).run({}, stream);
}

void read(const Opened& opened, const Targets& targets, const CopyOptions& options) {
  const ReadPlan::Question question = question_of(opened, targets, options.cast);
  const std::shared_ptr<ReadPlan> plan = plan_for(opened, targets, question);
  targets.wait({question.devices.begin(), question.devices.end()}, options.stream);
  opened.check_sums(plan->records());
  if (overwrites_a_source(opened, targets, *plan)) {
    return read_through_copies(opened, question, *plan, options.stream);
  }
  std::vector<std::byte*> addresses;
  for (const Place& base : opened.bases()) addresses.push_back(base.address);
  plan->run(addresses, options.stream);
  // Its owner may have written it under the copy.
  if (opened.received().summary.live) opened.check_sums(plan->records());
}

}  // namespace

void Snapshot::read_into(const Destinations& destinations, const CopyOptions& options) const {
  in_context("read_into", name(), [&] { read(*opened_, *destinations.targets_, options); });
}

void Snapshot::read_into(const Tensors& destinations, const CopyOptions& options) const {
  in_context("read_into", name(), [&] { read(*opened_, Targets(destinations), options); });
}

void Snapshot::read_into(const ShardedTensors& destinations, const CopyOptions& options) const {
  in_context("read_into", name(), [&] { read(*opened_, Targets(destinations), options); });
}

}  // namespace tensorbus
