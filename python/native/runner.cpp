// The function that AOTAutograd calls in place of a graph. See `rabbet.frame` for its slots.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <deque>
#include <map>

#include "pace.h"
#include "rabbet/error.h"
#include "run.h"

namespace rabbet::python {
namespace {

using Numbers = std::vector<std::int64_t>;

// The values of `rabbet.sizes.Reading`.
enum class Reading { number, extent, stride };

// The slot of an argument, what to read from it, and along which axis.
using SymbolSource = std::tuple<int, int, int>;

constexpr std::size_t most_specializations = 256;
constexpr std::size_t most_plans = 4;  // for one set of sizes; they differ in alignment

// Thrown before anything has run, so that `rabbet.waiting` can give the call to PyTorch.
class NoKernelsYet : public std::exception {
 public:
  const char* what() const noexcept override { return "the kernels for this call are not there"; }
};

// All that follows from the values of the symbols.
struct Specialization {
  Numbers sizes;
  nb::list frame_tail;  // what follows the arguments in a new frame
  std::vector<ExpectedTensor> inputs;
  std::deque<std::shared_ptr<const PreparedPlan>> plans;
};

Numbers values_at(const std::vector<Size>& formulas, const Numbers& sizes) {
  Numbers values;
  for (const Size& formula : formulas) {
    values.push_back(formula.specialized(sizes).value());
  }
  return values;
}

// The GIL guards the caches. Any call into Python may hand it over, so entries are shared_ptrs.
class Runner {
 public:
  Runner(const Graph& graph, const Options& options, nb::handle frame, nb::handle device,
         nb::object on_plan)
      : function_(graph, options),
        device_(device),
        symbol_sources_(nb::cast<std::vector<SymbolSource>>(frame.attr("symbol_sources"))),
        argument_count_(nb::cast<std::size_t>(frame.attr("argument_count"))),
        input_slots_(nb::cast<std::vector<int>>(frame.attr("input_slots"))),
        updated_slots_(nb::cast<std::vector<int>>(frame.attr("updated_slots"))),
        spent_inputs_(nb::cast<std::vector<bool>>(frame.attr("spent_inputs"))),
        donated_inputs_(nb::cast<std::vector<bool>>(frame.attr("donated_inputs"))),
        output_slots_(nb::cast<std::vector<int>>(frame.attr("output_slots"))),
        untracked_slots_(nb::cast<std::vector<int>>(frame.attr("untracked_slots"))),
        late_copies_(nb::cast<std::vector<std::pair<int, int>>>(frame.attr("late_copies"))),
        result_slots_(nb::cast<std::vector<int>>(frame.attr("result_slots"))),
        calls_(nb::cast<nb::list>(frame.attr("calls"))),
        specialize_(frame.attr("specialize")),
        wait_(nb::cast<Wait>(frame.attr("wait"))),
        likely_sizes_(nb::cast<std::vector<Numbers>>(frame.attr("likely_sizes"))),
        on_plan_(std::move(on_plan)) {
    for (std::size_t i = 0; i < input_slots_.size(); ++i) {
      input_specs_.push_back(graph.input_spec(static_cast<int>(i)));
    }
  }

  // Takes the arguments out of the list, so that the caller does not keep them alive.
  nb::list call(nb::list arguments) {
    const Device::Scope scope(device_);
    const Host host = device_.host();
    const Wait wait = present_wait();
    const Call call = prepare(arguments, host, wait);
    arguments.clear();
    if (!likely_sizes_.empty()) {
      const std::vector<Numbers> sizes = std::exchange(likely_sizes_, {});
      const nb::gil_scoped_release no_gil;
      function_.prepare(sizes, host);
    }
    const bool is_hurried = std::exchange(has_run_, true) && wait != Wait::for_tuning;
    const PaceScope pace(is_hurried ? Pace::hurried : present_pace());

    Run run(*call.plan, device_, call.frame, input_slots_);
    run.execute(call.addresses, host, spent_inputs_, donated_inputs_, profiler_);
    for (std::size_t i = 0; i < output_slots_.size(); ++i) {
      call.frame[output_slots_[i]] = run.output(i);
    }
    for (const int slot : untracked_slots_) {
      call.frame[slot] = call.frame[slot].attr("data");
    }
    for (const auto& [original, slot] : call.stand_ins) {
      original.attr("copy_")(call.frame[slot]);
    }
    for (const auto& [destination, source] : late_copies_) {
      call.frame[destination].attr("copy_")(call.frame[source]);
    }

    nb::list results;
    for (const int slot : result_slots_) {
      results.append(call.frame[slot]);
    }
    return results;
  }

  // The report of the plan for these arguments, and whether it can run here.
  std::pair<Report, bool> explain(const nb::list& arguments, bool lend_device) {
    const Device::Scope scope(device_);
    Host host = device_.host();
    if (!lend_device) {
      host.allocate = nullptr;
    }
    const Call call = prepare(arguments, host, std::min(present_wait(), Wait::for_kernels));
    return {call.plan->executable->report(), call.plan->executable->can_run()};
  }

  void finish_tuning() {
    const Device::Scope scope(device_);
    const Host host = device_.host();
    const nb::gil_scoped_release no_gil;
    function_.finish_tuning(host);
  }

 private:
  struct Call {
    nb::list frame;
    std::vector<void*> addresses;
    // Updated inputs that had other strides than the plan's, and the slots of their copies.
    std::vector<std::pair<nb::object, int>> stand_ins;
    std::shared_ptr<const PreparedPlan> plan;
  };

  Wait present_wait() const { return present_pace() == Pace::patient ? Wait::for_tuning : wait_; }

  Call prepare(const nb::list& arguments, const Host& host, Wait wait) {
    if (arguments.size() != argument_count_) {
      throw Error("the graph takes " + std::to_string(argument_count_) + " arguments, not " +
                  std::to_string(arguments.size()));
    }
    const std::shared_ptr<Specialization> specialization = specialization_for(arguments);
    Call call;
    call.frame.extend(arguments);
    call.frame.extend(specialization->frame_tail);
    read_inputs(*specialization, call);
    call.plan = plan_for(*specialization, call.addresses, host, wait);
    return call;
  }

  void read_inputs(const Specialization& specialization, Call& call) const {
    call.addresses.reserve(input_slots_.size());
    for (std::size_t i = 0; i < input_slots_.size(); ++i) {
      const int slot = input_slots_[i];
      nb::object tensor = call.frame[slot];
      TensorView view = device_.read(tensor);
      if (!specialization.inputs[i].describes(view)) {
        const nb::object copy = device_.conform(tensor, specialization.inputs[i], "an input");
        call.frame[slot] = copy;
        view = device_.read(copy);
        if (std::find(updated_slots_.begin(), updated_slots_.end(), slot) != updated_slots_.end()) {
          call.stand_ins.emplace_back(std::move(tensor), slot);
        }
      }
      call.addresses.push_back(view.address());
    }
  }

  std::int64_t symbol_value(const nb::list& arguments, const SymbolSource& source) const {
    const auto [slot, reading, axis] = source;
    if (static_cast<Reading>(reading) == Reading::number) {
      return nb::cast<std::int64_t>(arguments[slot]);
    }
    const TensorView view = device_.read(arguments[slot]);
    if (axis >= view.rank) {
      throw Error("an input has fewer axes than the one that the graph was traced with");
    }
    return static_cast<Reading>(reading) == Reading::extent ? view.shape[axis] : view.strides[axis];
  }

  std::shared_ptr<Specialization> specialization_for(const nb::list& arguments) {
    Numbers symbols;
    symbols.reserve(symbol_sources_.size());
    for (const SymbolSource& source : symbol_sources_) {
      symbols.push_back(symbol_value(arguments, source));
    }
    if (const auto found = specializations_.find(symbols); found != specializations_.end()) {
      return found->second;
    }

    std::shared_ptr<Specialization> made = specialize(symbols);
    if (specializations_.emplace(symbols, made).second) {
      oldest_first_.push_back(std::move(symbols));
    }
    if (oldest_first_.size() > most_specializations) {
      const auto evicted = specializations_.extract(oldest_first_.front());
      oldest_first_.pop_front();
    }
    return made;
  }

  std::shared_ptr<Specialization> specialize(const Numbers& symbols) const {
    auto made = std::make_shared<Specialization>();
    std::tie(made->sizes, made->frame_tail) =
        nb::cast<std::pair<Numbers, nb::list>>(specialize_(symbols));
    for (const TensorSpec& spec : input_specs_) {
      made->inputs.push_back({spec.dtype, values_at(spec.shape, made->sizes),
                              values_at(spec.strides, made->sizes),
                              spec.on_host ? ExpectedTensor::on_cpu : device_.index()});
    }
    return made;
  }

  std::shared_ptr<const PreparedPlan> plan_for(Specialization& specialization,
                                               std::span<void* const> addresses, const Host& host,
                                               Wait wait) const {
    std::shared_ptr<const Executable> executable;
    {
      // Also when the plan is cached: a thread that is planning needs the GIL to poll.
      const nb::gil_scoped_release no_gil;
      executable = function_.plan(specialization.sizes, addresses, host, wait);
    }
    if (!executable) {
      throw NoKernelsYet();
    }
    for (const auto& prepared : specialization.plans) {
      if (prepared->executable == executable) {
        return prepared;
      }
    }
    auto prepared = std::make_shared<const PreparedPlan>(executable, calls_, device_.index());
    specialization.plans.push_front(prepared);
    if (specialization.plans.size() > most_plans) {
      specialization.plans.pop_back();
    }
    on_plan_(nb::cpp_function([executable] { return executable->report(); }));
    return prepared;
  }

  Function function_;
  Device device_;
  Profiler profiler_;
  std::vector<SymbolSource> symbol_sources_;
  std::size_t argument_count_;
  std::vector<int> input_slots_, updated_slots_;
  std::vector<bool> spent_inputs_, donated_inputs_;
  std::vector<int> output_slots_, untracked_slots_;
  std::vector<std::pair<int, int>> late_copies_;
  std::vector<int> result_slots_;
  nb::list calls_;
  nb::object specialize_;
  Wait wait_;
  std::vector<Numbers> likely_sizes_;  // until the first call
  bool has_run_ = false;
  nb::object on_plan_;  // called for each new plan, with a function that gives its report
  std::vector<TensorSpec> input_specs_;
  std::map<Numbers, std::shared_ptr<Specialization>> specializations_;
  std::deque<Numbers> oldest_first_;
};

}  // namespace

void bind_runner(nb::module_& module) {
  const nb::exception<NoKernelsYet> no_kernels_yet(module, "NoKernelsYet");
  nb::class_<Runner>(module, "Runner", nb::dynamic_attr())
      .def(nb::init<const Graph&, const Options&, nb::handle, nb::handle, nb::object>())
      .def("__call__", &Runner::call)
      .def("explain", &Runner::explain)
      .def("finish_tuning", &Runner::finish_tuning);
}

}  // namespace rabbet::python
