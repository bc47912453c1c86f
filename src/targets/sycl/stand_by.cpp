#include "targets/sycl/stand_by.h"

#include <algorithm>
#include <bit>

namespace rabbet::sycl {
namespace {

class AlignedOrPortable final : public runtime::Launch {
 public:
  AlignedOrPortable(std::vector<Start> starts, std::shared_ptr<Launch> aligned,
                    std::shared_ptr<Launch> portable)
      : starts_(std::move(starts)), aligned_(std::move(aligned)), portable_(std::move(portable)) {}

  void run(std::span<void* const> buffers, void* workspace,
           const runtime::LaunchContext& context) const override {
    const auto is_aligned = [&](const Start& start) {
      return std::bit_cast<std::uintptr_t>(start.address(buffers)) % start_alignment == 0;
    };
    const Launch& launch = std::ranges::all_of(starts_, is_aligned) ? *aligned_ : *portable_;
    launch.run(buffers, workspace, context);
  }

 private:
  std::vector<Start> starts_;
  std::shared_ptr<Launch> aligned_, portable_;
};

}  // namespace

target::Generated with_stand_by(target::Generated main, std::vector<Start> starts,
                                target::Generated portable) {
  const std::size_t count = main.sources.size();
  std::ranges::move(portable.sources, std::back_inserter(main.sources));
  main.bind = [count, starts = std::move(starts), bind_main = std::move(main.bind),
               bind_portable = std::move(portable.bind)](
                  std::span<const std::shared_ptr<target::Binary>> binaries) {
    return std::make_shared<AlignedOrPortable>(starts, bind_main(binaries.first(count)),
                                               bind_portable(binaries.subspan(count)));
  };
  return main;
}

}  // namespace rabbet::sycl
